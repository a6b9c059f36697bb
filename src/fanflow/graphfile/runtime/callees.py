"""The model or the agent that each node of a file asks."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fanflow.calls.a2a.remote import Remote
from fanflow.calls.models.agent import ADDRESS_FIELDS, Agent
from fanflow.calls.rate_limits import Limit
from fanflow.graphfile.format.fields import FileNode


class Callees:
    """`default` is the Agent that `load_graph` was given."""

    def __init__(self, default: Agent | None) -> None:
        self._default = default
        self._limits: dict[object, Limit] = {}

    def remote_for(self, node: FileNode) -> str | Remote:
        if not (node.key_env or node.limit):
            return str(node.agent)
        return Remote(str(node.agent), key_env=node.key_env, limit=self._limit(node, node.agent))

    def model_for(self, node: FileNode) -> Agent:
        base = self._base_for(node)
        own: dict[str, Any] = {
            "model": node.model,
            "key_env": node.key_env,
            "price": node.price and tuple(node.price),
            "options": node.options and {**base.options, **_typed(node.options)},
            "limit": self._limit(node, (base.provider, base.base_url, node.model or base.model)),
        }
        changes = {name: value for name, value in own.items() if value}
        return replace(base, **changes) if changes else base

    def _base_for(self, node: FileNode) -> Agent:
        """The default's address, key, options and limit are not for a node that names its host."""
        default = self._default or Agent(str(node.model))
        names_host = node.provider or node.base_url or {*ADDRESS_FIELDS} & {*(node.options or ())}
        if names_host or (node.model and not isinstance(default.model, str)):
            model, provider = node.model or default.model, node.provider or default.provider
            return Agent(
                model, provider=provider, instructions=default.instructions, base_url=node.base_url
            )
        return default if node.model in (None, default.model) else replace(default, price=None)

    def _limit(self, node: FileNode, callee: object) -> Limit | None:
        """Nodes share one where they set the same for the same callee."""
        if not node.limit:
            return None
        limit = Limit(node.limit.concurrent, node.limit.per_minute)
        return self._limits.setdefault((str(callee), node.limit), limit)


def _typed(value: Any) -> Any:
    """The file's reader leaves every scalar as text, and no field says what an option is."""
    if isinstance(value, dict):
        return {key: _typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    with suppress(TypeError, ValueError):
        spelt = value.lower() if value in ("True", "False", "TRUE", "FALSE") else value
        if isinstance(typed := json.loads(spelt), int | float):
            return typed
    return value
