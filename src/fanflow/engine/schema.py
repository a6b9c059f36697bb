"""A state class, as the runtime needs it: its keys, and how writes to each of them combine."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.messages import AIMessage, convert_to_messages
from langgraph.channels import BaseChannel, BinaryOperatorAggregate, DeltaChannel, LastValue
from langgraph.graph import StateGraph, add_messages
from langgraph.types import Overwrite

from fanflow.errors import WiringError, did_you_mean
from fanflow.graph.model import Node
from fanflow.state.channels import ITEM, PASSES, SHOWN_TO_NODES, WRITE_LOG, Write


class Schema:
    def __init__(self, state: type[Any]) -> None:
        graph = StateGraph(state)
        self.state = state
        self.keys = list(graph.schemas[state])
        self.channels: dict[str, BaseChannel[Any, Any, Any]] = graph.channels

    def has_reducer(self, key: str) -> bool:
        return not isinstance(self.channels[key], LastValue)

    def reducer(self, key: str) -> object:
        return getattr(self.channels[key], "operator", None)

    def view(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The state as the user's functions see it."""
        own = {key: values[key] for key in self.keys if key in values}
        ours = {key: values[key] for key in SHOWN_TO_NODES if values.get(key) is not None}
        return {**isolated(own), **ours}

    def replacing(self, key: str, value: object) -> object:
        """The write that sets a key to this value, whatever its reducer would do."""
        reduces = isinstance(self.channels.get(key), BinaryOperatorAggregate | DeltaChannel)
        return Overwrite(value) if reduces or key in (PASSES, WRITE_LOG) else value

    def writes_of(self, node: Node, update: object) -> list[Write]:
        """What a node returned, checked. LangGraph would drop a misspelt key without a word."""
        if not isinstance(update, Mapping | None):
            message = f'node "{node.name}" returned a {type(update).__name__}'
            hint = "return a dict of the state's keys, or None"
            raise WiringError(message, code="INVALID_UPDATE", hint=hint, at=node.at)
        writes = list((update or {}).items())
        for key, _ in writes:
            if key not in self.channels and key not in (ITEM, *SHOWN_TO_NODES):
                message = f'node "{node.name}" wrote "{key}", which the state does not have'
                hint = did_you_mean(str(key), self.channels) or "add it to the state's class"
                raise WiringError(message, code="UNKNOWN_STATE_KEY", hint=hint, at=node.at)
        return [(key, self._parsed(key, value)) for key, value in writes if key in self.channels]

    def _parsed(self, key: str, value: Any) -> Any:
        """Messages may be written as dicts or pairs, which we must read as their reducer will."""
        are_messages = type(value) is list and self.reducer(key) is add_messages
        return convert_to_messages(value) if are_messages else value

    def compact(self, writes: Iterable[Write]) -> list[Write]:
        """Writes with the same effect in one step as these have one after another."""
        values: dict[str, list[Any]] = {}
        for key, value in writes:
            if not self.has_reducer(key) or isinstance(value, Overwrite):
                values[key] = []
            values.setdefault(key, []).append(value)
        return [(key, value) for key in values for value in self._joined(key, values[key])]

    def _joined(self, key: str, values: list[Any]) -> list[Any]:
        if isinstance(values[0], Overwrite):  # Within one step, it would hide the writes after it.
            rest = [(key, value) for value in values[1:]]
            return [Overwrite(self.after({key: values[0].value}, rest)[key])]
        # These reducers copy the whole list for each write, which is quadratic in a wide fan-out.
        if self.reducer(key) in (operator.add, add_messages) and {*map(type, values)} == {list}:
            return [[each for value in values for each in value]]
        return values

    def after(self, state: Mapping[str, Any], writes: Iterable[Write]) -> dict[str, Any]:
        """A copy of the state with these writes applied."""
        state = isolated(state)
        for key, value in writes:
            empty = self.channels[key]
            channel = empty.from_checkpoint(state[key]) if key in state else empty.copy()
            channel.update([value])
            state[key] = channel.get()
        return state


def isolated(state: Mapping[str, Any]) -> dict[str, Any]:
    """A state whose lists, dicts and sets a node can change without another branch seeing it."""
    return {
        key: value.copy() if type(value) in (list, dict, set) else value
        for key, value in state.items()
    }


def answers_in(writes: list[Write]) -> list[AIMessage]:
    values = [value for key, value in writes if key == "messages"]
    messages = [each for v in values for each in (v if isinstance(v, list) else [v])]
    return [message for message in messages if isinstance(message, AIMessage)]
