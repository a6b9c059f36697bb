"""Can a callee or the registry be reached? Each probe describes it, or raises.

None of them sends a message, so they start no work and cost nothing.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from a2a.types import GetTaskRequest
from langchain_core.messages import HumanMessage

from fanflow.calls.a2a.cards import Interface, transport_for
from fanflow.calls.a2a.discovery import KEYLESS_HINT, Found, Reference
from fanflow.calls.a2a.registry import RegistryClient, UnknownAgent
from fanflow.calls.a2a.remote import Remote, reference_of
from fanflow.calls.http import Server, origin_of
from fanflow.calls.mcp.server import Mcp, find_tool
from fanflow.calls.mcp.transport import McpTransport
from fanflow.calls.models.agent import Agent, model_name
from fanflow.calls.models.chat_models import chat_model_of
from fanflow.calls.request import Request
from fanflow.calls.retry import HttpFailure
from fanflow.calls.sanitize import quote_reason
from fanflow.calls.send import send
from fanflow.errors import AgentError, FlowError
from fanflow.log import hiding_logged_urls
from fanflow.settings import Settings
from fanflow.threads import in_thread
from fanflow.urls import WILDCARDS, begins_as_url, display_address, is_http_url, is_loopback

_UNLESS_HEADERS = f"{KEYLESS_HINT}, unless its node passes headers="
CALLS_ITSELF = "a flow that calls itself is a cycle"


class ProbeWarning(FlowError):
    """Nothing is known to be wrong, and something deserves a look."""


async def probe_agent(reference: str | Remote, flow: str | None = None) -> str:
    """`flow` is the name on the card of the flow that calls it."""
    agent = Reference(reference)
    try:
        found = await agent.locate()
    except HttpFailure as failure:
        if agent.key_env or not failure.is_denial:
            raise
        problem = f"{agent.name} is there, and shows its card only to a caller with a key"
        raise ProbeWarning(problem, hint=_UNLESS_HEADERS) from None
    server, interface, shown = found.server, found.interfaces[0], display_address(agent.text)
    if server.transport:
        raise ProbeWarning(f"{shown} is a demo agent", hint="put in a real agent's URL or id")
    if interface.agent_name == flow:
        raise ProbeWarning(
            f"{shown} has this flow's name: {CALLS_ITSELF}", hint="give another agent"
        )
    if agent.key_env:  # A card is most often open to all, and so proves nothing of a key.
        refusal = await _failure_at(server, interface)
        if isinstance(refusal, HttpFailure) and refusal.is_denial:
            raise refusal
    if origin_of(found.named) != server.origin:
        raise await _astray(agent.name, found)
    if found.asks_for_a_key and not (agent.key_env or server.headers):
        raise ProbeWarning(
            f"{agent.name} is there, and its card asks for a key", hint=_UNLESS_HEADERS
        )
    protocol = f"A2A {interface.version}, {interface.binding}"
    protocol += f", with {agent.key_env}" if agent.key_env else ""
    # The card's name is often in the path too, and is not masked: it tells the agents apart.
    return f"{shown}{quote_reason(interface.agent_name, [agent.key])} ({protocol})"


def is_own_address(reference: str | Remote, settings: Settings) -> bool:
    """Whether `flow serve` would answer there."""
    if not is_http_url(address := reference_of(reference)):
        return False
    url, public = urlsplit(address), urlsplit(settings.public_url or "")
    if url.netloc == public.netloc and url.path.rstrip("/") == public.path.rstrip("/"):
        return True
    host = str(url.hostname)
    return url.port == settings.port and (is_loopback(host) or host in (settings.host, *WILDCARDS))


async def _astray(name: str, found: Found) -> FlowError:
    """Where calls go, when a card names an address that it did not come from."""
    problem = f"the card of {name} names {display_address(str(found.named))}"
    hint = "correct the URL in the agent's card"
    for interface in found.interfaces:
        if await _answers(found.server, interface):
            used, why = interface.url, "where the card came from"
            if used == str(found.named):
                why = "as no agent answers beside the card"
                hint = "if you mean it, give that address"
            return ProbeWarning(f"{problem}; calls go to {display_address(used)}, {why}", hint=hint)
    return AgentError(f"{problem}, which is down", hint=hint)


async def _answers(server: Server, interface: Interface) -> bool:
    failure = await _failure_at(server, interface)
    return not (isinstance(failure, HttpFailure) and (failure.is_absent or not failure.status))


async def _failure_at(server: Server, interface: Interface) -> AgentError | None:
    """Asked for a task that it does not have, an agent says so in one way or another."""
    request = GetTaskRequest(tenant=interface.tenant, id="fanflow-doctor")
    try:
        with server.translating():
            async with server.client() as http:
                await transport_for(interface, http).get_task(request)
    except AgentError as error:
        return error
    return None


async def probe_model(agent: Agent) -> str:
    name, model = model_name(agent), chat_model_of(agent)
    if not isinstance(agent.model, str):
        problem = f"{name} is a LangChain model of your own, and was not tried"
        raise ProbeWarning(problem, hint="try it with `flow run`")
    chat = await in_thread(model.connect)
    try:
        with hiding_logged_urls():
            await _look_up(chat, agent.provider, name)
    except Exception as error:
        raise model.explain(error) from None
    return f"the {agent.provider} model {name}"


async def _look_up(chat: Any, provider: str, name: str) -> None:
    """A request that costs nothing, and fails as a call would."""
    if provider == "ollama":
        await chat._async_client.show(name)
    elif provider == "anthropic":
        await chat._async_client.models.retrieve(name)
    # The list comes first, because many servers have nothing else.
    elif name not in [model.id async for model in chat.root_async_client.models.list()]:
        await chat.root_async_client.models.retrieve(name)


async def probe_mcp(server: Mcp, needed: Iterable[str]) -> str:
    """`needed` are the tools that the project calls by name."""
    listing = Request(callee=server, messages=[HumanMessage("")], timeout=None, timeout_hint="")
    tools = (await send(listing, McpTransport())).data
    for name in needed:
        find_tool(name, tools, server)
    if not tools:
        raise ProbeWarning(
            f"the MCP server {server} has no tools", hint="check that it is the one meant"
        )
    return f"the MCP server {server} ({len(tools)} tool{'s' * (len(tools) > 1)})"


async def probe_registry(host: str) -> str:
    """Registries have no common health check, but one that lacks an id has answered."""
    with suppress(UnknownAgent):
        await RegistryClient(host).resolve_url("fanflow-doctor")
    return display_address(host) if begins_as_url(host) else f"the file {host}"
