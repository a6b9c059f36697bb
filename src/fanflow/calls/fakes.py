"""Where `fanflow.testing` puts its fakes, and where every call looks for them first."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    from fanflow.calls.models.agent import Agent

RESULT = "fanflow_result"  # Where a fake model's message keeps a reply that was a result dict.


class StandIns(Protocol):
    async def answer(self, agent: str, text: str) -> dict[str, Any]: ...

    def model(self, agent: Agent) -> BaseChatModel: ...


# Not a context variable, which would not reach other threads or a served app. The last one rules.
in_force: list[StandIns] = []
