"""The keys of a graph's state, and how the writes to each of them combine."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.messages import AIMessage, convert_to_messages
from langgraph.channels import BaseChannel, BinaryOperatorAggregate, DeltaChannel, LastValue
from langgraph.graph import StateGraph, add_messages
from langgraph.types import Overwrite

from fanflow.errors import WiringError, did_you_mean
from fanflow.graph.model import Node
from fanflow.state.channels import ITEM, LOOP_PASSES, SHOWN_TO_NODES, WRITE_LOG, Write


class StateSchema:
    """Describes a user's state class, and checks, combines and applies writes to its keys."""

    def __init__(self, state: type[Any]) -> None:
        graph = StateGraph(state)
        self.state = state
        self.keys = list(graph.schemas[state])
        self.channels: dict[str, BaseChannel[Any, Any, Any]] = graph.channels

    def has_reducer(self, key: str) -> bool:
        """Return whether a key combines its writes, instead of keeping only the last."""
        return not isinstance(self.channels[key], LastValue)

    def reducer(self, key: str) -> object:
        """Return a key's reducer function, or None."""
        return getattr(self.channels[key], "operator", None)

    def view(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return a copy of the user's keys, plus the runtime channels that node helpers read."""
        user = {key: values[key] for key in self.keys if key in values}
        runtime = {key: values[key] for key in SHOWN_TO_NODES if values.get(key) is not None}
        return {**copy_state(user), **runtime}

    def overwriting(self, key: str, value: object) -> object:
        """Return what to write to set a key to `value`, bypassing any reducer."""
        reduces = isinstance(self.channels.get(key), BinaryOperatorAggregate | DeltaChannel)
        return Overwrite(value) if reduces or key in (LOOP_PASSES, WRITE_LOG) else value

    def writes_of(self, node: Node, update: object) -> list[Write]:
        """Check what a node returned, and return it as a list of writes.

        LangGraph would silently drop a misspelt key.
        """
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

    def compact(self, writes: Iterable[Write]) -> list[Write]:
        """Return writes that have the same effect in one superstep as `writes` have in sequence."""
        values: dict[str, list[Any]] = {}
        for key, value in writes:
            if not self.has_reducer(key) or isinstance(value, Overwrite):
                values[key] = []
            values.setdefault(key, []).append(value)
        return [(key, value) for key in values for value in self._combined(key, values[key])]

    def apply(self, state: Mapping[str, Any], writes: Iterable[Write]) -> dict[str, Any]:
        """Return a copy of the state with these writes applied."""
        state = copy_state(state)
        for key, value in writes:
            empty = self.channels[key]
            channel = empty.from_checkpoint(state[key]) if key in state else empty.copy()
            channel.update([value])
            state[key] = channel.get()
        return state

    def _parsed(self, key: str, value: Any) -> Any:
        """Convert messages that were written as dicts or pairs, as `add_messages` will later."""
        are_messages = type(value) is list and self.reducer(key) is add_messages
        return convert_to_messages(value) if are_messages else value

    def _combined(self, key: str, values: list[Any]) -> list[Any]:
        if isinstance(values[0], Overwrite):
            # In one superstep an Overwrite would hide the later writes, so fold them into it.
            rest = [(key, value) for value in values[1:]]
            return [Overwrite(self.apply({key: values[0].value}, rest)[key])]
        # These reducers copy the whole list for each write, which is quadratic in a wide fan-out.
        if self.reducer(key) in (operator.add, add_messages) and {*map(type, values)} == {list}:
            return [[each for value in values for each in value]]
        return values


def copy_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a state, with its lists, dicts and sets copied one level deep.

    A node can then change them in place without affecting another branch.
    """
    return {
        key: value.copy() if type(value) in (list, dict, set) else value
        for key, value in state.items()
    }


def answers_in(writes: list[Write]) -> list[AIMessage]:
    """Return the AI messages that these writes add to `messages`."""
    values = [value for key, value in writes if key == "messages"]
    messages = [each for v in values for each in (v if isinstance(v, list) else [v])]
    return [message for message in messages if isinstance(message, AIMessage)]
