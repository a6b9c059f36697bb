"""The earlier turns of a conversation that a model is sent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.messages import BaseMessage, HumanMessage

from fanflow.state.chat import current_chat
from fanflow.state.reading import conversation_history

MAX_TURNS = 10


def recent_turns(state: Mapping[str, Any]) -> Sequence[BaseMessage]:
    """Return the messages of the conversation's latest turns, or of all a chat's turns."""
    history = conversation_history(state)
    if chat := current_chat.get():
        return history or chat.history()
    starts = _turn_starts(history)
    return history[starts[-MAX_TURNS:][0] :] if starts else []


@dataclass
class History:
    """How many earlier turns a call's messages begin with, and how many of them do not fit.

    All the requests of a call share one, so that each does not have to find that out again.
    """

    turns: int = 0
    dropped: int = 0

    @classmethod
    def of(cls, messages: Sequence[BaseMessage]) -> Self:
        """Count the earlier turns in messages that end with the prompt."""
        return cls(len(_turn_starts(messages)) - 1)

    def drop_oldest(self) -> bool:
        """Drop one more turn, and return whether there was one."""
        if self.dropped == self.turns:
            return False
        self.dropped += 1
        return True

    def shorten(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """Return the messages without the dropped turns."""
        starts = _turn_starts(messages)
        return [*messages[: starts[0]], *messages[starts[self.dropped] :]]


def _turn_starts(messages: Sequence[BaseMessage]) -> list[int]:
    return [index for index, each in enumerate(messages) if isinstance(each, HumanMessage)]
