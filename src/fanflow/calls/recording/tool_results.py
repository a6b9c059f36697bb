"""Converts a function tool's result to JSON for a recording, and back."""

import json
from contextlib import suppress
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage, message_to_dict, messages_from_dict
from langgraph.types import Command, Send

from fanflow.calls.function_tools import RecordedPause
from fanflow.state.json_values import to_jsonable

_TYPE = "__type__"
_CLASSES = {each.__name__: each for each in (Command, Send, RecordedPause)}


def encode_result(result: object, call_id: str | None) -> Any:
    """Return a tool's result as JSON types, without its call's id, which a replay changes."""

    def encode(value: object) -> Any:
        match value:
            case BaseMessage():
                return {_TYPE: "message", **message_to_dict(_portable(value, call_id))}
            case Command():
                fields = {"graph": value.graph, "update": value.update, "goto": value.goto}
            case Send():
                fields = {"node": value.node, "arg": value.arg}
            case RecordedPause():
                fields = vars(value)
            case _:
                return to_jsonable(value)
        return {_TYPE: type(value).__name__, **fields}

    return json.loads(json.dumps(result, default=encode, skipkeys=True))


def decode_result(encoded: Any, call_id: str | None) -> Any:
    """Rebuild an encoded result as the answer to the tool call `call_id`."""

    def decode(fields: dict[str, Any]) -> Any:
        if (kind := fields.get(_TYPE)) == "message":
            if fields["data"].get("tool_call_id") == "":
                fields["data"]["tool_call_id"] = call_id
            return messages_from_dict([fields])[0]
        if isinstance(kind, str) and kind in _CLASSES:
            return _CLASSES[fields.pop(_TYPE)](**fields)
        return fields

    return json.loads(json.dumps(encoded), object_hook=decode)


def _portable(message: BaseMessage, call_id: str | None) -> BaseMessage:
    if not isinstance(message, ToolMessage):
        return message
    own_id = "" if message.tool_call_id == call_id else message.tool_call_id
    changes = {"tool_call_id": own_id, "artifact": _if_json(message.artifact)}
    return message.model_copy(update=changes)


def _if_json(artifact: object) -> object:
    """Return an artifact if it is plain JSON, or else None.

    It may be any object, such as an open connection. No model sees it, so it can be dropped.
    """
    with suppress(TypeError, ValueError):
        return json.loads(json.dumps(artifact))
    return None
