"""Scripted, slow or failing agents and models, to stand in for real ones in a test.

with fake_agents({"web": "an answer", "docs": Fake(AgentError("down"))}) as calls:
    state = await graph.ainvoke({"messages": [HumanMessage("a question")]})
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, TypeAlias

from langchain_core.messages import AIMessage

from fanflow.attempt import current_attempt
from fanflow.calls.fakes import in_force
from fanflow.errors import AgentError

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    from fanflow.calls.models.agent import Agent

__all__ = ["Call", "Fake", "fake_agents"]

_Reply: TypeAlias = str | Mapping[str, Any] | AIMessage | BaseException | Callable[[str], Any]


class Fake:
    """Gives its replies in turn, each after `delay` seconds, and repeats the last.

    A reply is a text, a result dict, an `AIMessage`, an exception to raise, or a function, sync or
    async, from the text that was sent to one of those.
    """

    def __init__(self, *replies: _Reply, delay: float = 0) -> None:
        self.replies = replies or ("",)
        self.delay = delay


@dataclass(frozen=True)
class Call:
    """`node` is None for a call from outside a graph. `agent` is a reference or an Agent."""

    node: str | None
    agent: str | Agent
    text: str


@contextmanager
def fake_agents(
    fakes: Mapping[Any, Fake | _Reply] | None = None, *, default: Fake | _Reply | None = None
) -> Iterator[list[Call]]:
    """Answer every `call_agent` and `call_llm` in this process, and record them.

    A key is a node's name, a branch's source, an agent reference or an Agent, tried in that order.
    A call that matches none gets the `default`, or fails. Nothing reaches the network.
    """
    cast = _Cast({**(fakes or {}), **({} if default is None else {None: default})})
    in_force.append(cast)
    try:
        yield cast.calls
    finally:
        in_force.remove(cast)


class _Cast:
    """The fakes of one `with` block, and how far each has got. The default's key is None."""

    def __init__(self, fakes: Mapping[Any, Fake | _Reply]) -> None:
        self.calls: list[Call] = []
        self._fakes = {key: f if isinstance(f, Fake) else Fake(f) for key, f in fakes.items()}
        self._scripts = {
            fake: chain(fake.replies, repeat(fake.replies[-1])) for fake in self._fakes.values()
        }

    async def answer(self, agent: str, text: str) -> dict[str, Any]:
        reply = await self._reply(agent, text)
        return {"output_text": str(reply.text)} if isinstance(reply, AIMessage) else reply

    def model(self, agent: Agent) -> BaseChatModel:
        from fanflow.calls.scripted_model import ScriptedModel

        return ScriptedModel(reply_to=partial(self._reply, agent))

    async def _reply(self, agent: str | Agent, text: str) -> AIMessage | dict[str, Any]:
        attempt = current_attempt.get()
        node, source = (attempt.node, attempt.source) if attempt else (None, None)
        self.calls.append(Call(node, agent, text))
        fake = self._fake_for(node, source, agent)
        reply = next(self._scripts[fake])
        await asyncio.sleep(fake.delay)
        if callable(reply):
            reply = reply(text)
            reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        return reply if isinstance(reply, AIMessage) else _result_of(reply)

    def _fake_for(self, node: str | None, source: str | None, agent: str | Agent) -> Fake:
        is_item = source and source.startswith(f"{node}[")  # `worker[3]` says more than `worker`.
        for key in (source if is_item else node, node, source, agent):
            if key is not None and key in self._fakes:
                return self._fakes[key]
        if None in self._fakes:
            return self._fakes[None]
        caller = f'the node "{node}"' if node else "this call"
        raise AgentError(
            f"there is no fake for {caller}",
            code="NO_FAKE",
            hint="give fake_agents a key for it, or a default",
        )


def _result_of(reply: object) -> dict[str, Any]:
    if isinstance(reply, str):
        return {"output_text": reply}
    if not isinstance(reply, Mapping):
        raise TypeError(f"a fake's reply cannot be {reply!r}")
    is_result = reply.keys() & {"output_text", "output_data", "files"}
    return deepcopy({"output_text": "", **(reply if is_result else {"output_data": dict(reply)})})
