"""Builds the Agent or Remote that each node of a graph file calls."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fanflow.calls.a2a.remote import Remote
from fanflow.calls.models.agent import ADDRESS_FIELDS, Agent
from fanflow.calls.rate_limits import Limit
from fanflow.graphfile.format.fields import FileNode


class Callees:
    """Combines each node's fields with `default`, the Agent that `load_graph` was given."""

    def __init__(self, default: Agent | None) -> None:
        self._default = default
        self._limits: dict[object, Limit] = {}

    def remote_for(self, node: FileNode) -> str | Remote:
        """Return the A2A agent that an `agent` node calls."""
        if not (node.key_env or node.limit):
            return str(node.agent)
        return Remote(str(node.agent), key_env=node.key_env, limit=self._limit(node, node.agent))

    def model_for(self, node: FileNode) -> Agent:
        """Return the model that an `llm` or `judge` node calls."""
        base = self._base_for(node)
        overrides: dict[str, Any] = {
            "model": node.model,
            "key_env": node.key_env,
            "price": node.price and tuple(node.price),
            "options": node.options and {**base.options, **_parse_scalars(node.options)},
            "limit": self._limit(node, (base.provider, base.base_url, node.model or base.model)),
        }
        changes = {name: value for name, value in overrides.items() if value}
        return replace(base, **changes) if changes else base

    def _base_for(self, node: FileNode) -> Agent:
        """Return the Agent on top of which a node's own fields are applied.

        A node that names its own host does not inherit the default's address, key, options or
        limit.
        """
        default = self._default or Agent(str(node.model))
        names_host = node.provider or node.base_url or {*ADDRESS_FIELDS} & {*(node.options or ())}
        if names_host or (node.model and not isinstance(default.model, str)):
            model, provider = node.model or default.model, node.provider or default.provider
            return Agent(
                model, provider=provider, instructions=default.instructions, base_url=node.base_url
            )
        return default if node.model in (None, default.model) else replace(default, price=None)

    def _limit(self, node: FileNode, callee: object) -> Limit | None:
        """Return a node's rate limit, shared with nodes that set the same for the same callee."""
        if not node.limit:
            return None
        limit = Limit(node.limit.concurrent, node.limit.per_minute)
        return self._limits.setdefault((str(callee), node.limit), limit)


def _parse_scalars(value: Any) -> Any:
    """Convert the strings in `options` that look like numbers or booleans.

    The YAML reader leaves every scalar as a string, and options have no declared types.
    """
    if isinstance(value, dict):
        return {key: _parse_scalars(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_parse_scalars, value))
    with suppress(TypeError, ValueError):
        text = value.lower() if value in ("True", "False", "TRUE", "FALSE") else value
        if isinstance(parsed := json.loads(text), int | float):
            return parsed
    return value
