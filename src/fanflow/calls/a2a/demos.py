"""Small A2A agents that need no model, answering from memory instead of through a socket."""

import json
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx
from a2a.types import AgentCard, AgentInterface, Message, Role, SendMessageRequest, StreamResponse
from google.protobuf.json_format import MessageToDict, ParseDict

from fanflow.calls.a2a import demo_moods, demo_skills
from fanflow.calls.a2a.parts import parts_of, result_of_message
from fanflow.calls.http import Server
from fanflow.errors import AgentError, did_you_mean

ADDRESS = "http://demo.invalid"  # Reserved, and never looked up.
DEMOS: dict[str, Callable[[str], dict[str, Any]]] = {
    "demo:summary": demo_skills.summary,
    "demo:keywords": demo_skills.keywords,
    "demo:stats": demo_skills.stats,
    "demo:echo": demo_skills.echo,
    "demo:mood-a": demo_moods.of_feelings,
    "demo:mood-b": demo_moods.of_service,
    "demo:mood-c": demo_moods.of_both,
}


def is_demo(reference: str) -> bool:
    return reference.startswith("demo:")


def demo_server(reference: str) -> Server:
    if reference not in DEMOS:
        hint = did_you_mean(reference, DEMOS) or f"choose from {', '.join(DEMOS)}"
        raise AgentError(f'there is no demo agent "{reference}"', hint=hint)
    transport = httpx.MockTransport(partial(_serve, reference))
    return Server(f"the agent {reference}", httpx.URL(ADDRESS), {}, "", "", transport)


def _serve(name: str, request: httpx.Request) -> httpx.Response:
    """The least that an A2A agent must do: show a card, and answer a message with a message."""
    if request.method == "GET":
        interface = AgentInterface(url=ADDRESS, protocol_binding="JSONRPC", protocol_version="1.0")
        card = AgentCard(name=name, supported_interfaces=[interface])
        return httpx.Response(200, json=MessageToDict(card))
    call = json.loads(request.content)
    asked = ParseDict(call["params"], SendMessageRequest()).message
    parts = parts_of(DEMOS[name](result_of_message(asked.parts)["output_text"]))
    answer = Message(message_id=str(uuid.uuid4()), role=Role.ROLE_AGENT, parts=parts)
    result = MessageToDict(StreamResponse(message=answer))
    return httpx.Response(200, json={"jsonrpc": "2.0", "id": call["id"], "result": result})
