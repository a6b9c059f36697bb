"""A caller written on a2a-sdk 0.3, run by that version's Python: URL KEY TRANSPORT."""

import asyncio
import json
import sys
import uuid

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.types import Message, Part, Role, TaskIdParams, TaskQueryParams, TextPart


def message(text, task=None):
    ids = {"task_id": task.id, "context_id": task.context_id} if task else {}
    parts = [Part(root=TextPart(text=text))]
    return Message(message_id=str(uuid.uuid4()), role=Role.user, parts=parts, **ids)


def answer_of(task):
    return "".join(getattr(part.root, "text", "") for part in task.artifacts[0].parts)


async def send(client, text, task=None):
    """The task as the client has put it together, and the branches that it heard had answered."""
    answered = []
    async for latest, update in client.send_message(message(text, task)):
        task, said = latest, getattr(update, "status", None) and update.status.message
        if said and said.parts and getattr(said.parts[0].root, "data", {}).get("status") == "ok":
            answered.append(said.parts[0].root.data["source"])
    return task, sorted(answered)


async def main(url, key, transport):
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=90) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        options = {"httpx_client": http, "supported_transports": [transport]}
        blocking, streaming = (
            ClientFactory(ClientConfig(streaming=streams, **options)).create(card)
            for streams in (False, True)
        )
        sent, _ = await send(blocking, "hello")
        streamed, answered = await send(streaming, "chunks")
        paused, _ = await send(streaming, "ask:a")
        question = paused.status.message.parts[0].root.text
        resumed, _ = await send(streaming, "yes", paused)
        dropped, _ = await send(blocking, "ask:c")
        return {
            "scheme": card.security_schemes["bearer"].root.scheme,
            "sent": answer_of(sent),
            "got": answer_of(await blocking.get_task(TaskQueryParams(id=sent.id))),
            "streamed": answer_of(streamed),
            "answered": answered,
            "question": question,
            "resumed": answer_of(resumed),
            "cancelled": (await blocking.cancel_task(TaskIdParams(id=dropped.id))).status.state,
        }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main(*sys.argv[1:]))))
