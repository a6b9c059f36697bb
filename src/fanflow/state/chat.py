"""What a chat request has besides its question, which every model and agent of its run is sent."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage


@dataclass(frozen=True)
class Turn:
    """One earlier message of a chat."""

    role: Literal["user", "assistant"]
    text: str


@dataclass(frozen=True)
class Chat:
    """A caller's system text and earlier turns. It is stored with the run, by its fields' names."""

    system: str = ""
    turns: list[Turn] = field(default_factory=list)
    answer_format: str = ""
    """The instruction that asks for the caller's `response_format`."""

    @property
    def instructions(self) -> str:
        """The system text, and then the answer's format."""
        return "\n\n".join(filter(None, (self.system, self.answer_format)))

    def history(self) -> list[BaseMessage]:
        """Return the earlier turns as messages."""
        return [(HumanMessage if t.role == "user" else AIMessage)(t.text) for t in self.turns]

    def messages(self) -> list[BaseMessage]:
        """Return the messages that go before the question in the state."""
        system = [SystemMessage(self.instructions)] if self.instructions else []
        return [*system, *self.history()]

    def as_text_with(self, text: str) -> str:
        """Return the chat and a question as one text, for a reader that takes no messages."""
        turns = "\n\n".join(f"{turn.role.title()}: {turn.text}" for turn in self.turns)
        sections = {
            "Instructions": self.instructions,
            "The conversation so far": turns,
            "The request": text,
        }
        return "\n\n".join(f"{heading}:\n{each}" for heading, each in sections.items() if each)


current_chat: ContextVar[Chat | None] = ContextVar("current_chat", default=None)
"""The chat of the current run. Calls read it here, as a node need not pass them its state."""
