"""The `Mcp` class, which describes an MCP server, and look-ups in the tools that it lists."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, TypedDict
from weakref import WeakValueDictionary

from fanflow.calls.sanitize import quote_reason
from fanflow.errors import AgentError, FlowError, did_you_mean
from fanflow.keys import check_key_env
from fanflow.urls import display_address, is_http_url

IS_ERROR = "is_error"  # The key that marks a failed tool's reply when it goes back to a model.
FOLLOW_UP = "fanflow/follow-up"  # In `_meta`, marks a served flow's text that is not its answer.

defined_servers: "WeakValueDictionary[int, Mcp]" = WeakValueDictionary()
"""Every Mcp that exists, by `id()`, so that the MCP client can be loaded at start-up."""


@dataclass(frozen=True, init=False, repr=False)
class Mcp:
    """An MCP server's URL, or the command that starts it. Making one starts nothing.

    The key in the variable `key_env` goes to a URL as a bearer token, and to a command under that
    same name. In `Agent(tools=[…])`, it stands for all of the server's tools.
    """

    server: str | tuple[str, ...]
    key_env: str | None

    def __init__(
        self, server: str | Sequence[str | os.PathLike[str]], *, key_env: str | None = None
    ) -> None:
        check_key_env(key_env)
        vars(self).update(server=_url_or_command(server), key_env=key_env)
        defined_servers[id(self)] = self

    def __str__(self) -> str:
        """Return only the host or the program, as a URL's path or an argument may hold a key."""
        if isinstance(self.server, str):
            return display_address(self.server)
        # A whole command line or a URL may have been given as the program, by mistake.
        return PurePath(re.split(r"=|\s-|://", self.server[0])[0]).name

    def __repr__(self) -> str:
        return f"Mcp({str(self)!r}, key_env={self.key_env!r})"


class ListedTool(TypedDict):
    """A tool as its server lists it. `schema` is the JSON Schema of its arguments."""

    name: str
    description: str | None
    schema: dict[str, Any]


def find_tool(name: str, tools: Sequence[ListedTool], server: Mcp) -> ListedTool:
    """Return the tool with this name, or raise an error that suggests another."""
    by_name = {each["name"]: each for each in tools}
    if name not in by_name:
        hint = (
            did_you_mean(name, by_name) or f"it has{quote_reason(', '.join(by_name) or 'none', ())}"
        )
        problem = f'the MCP server {server} has no tool "{name}"'
        raise AgentError(problem, code="UNKNOWN_TOOL", hint=hint)
    return by_name[name]


def text_argument_of(tool: ListedTool) -> str:
    """Return the argument that a text is passed as: the only required one, or the only one."""
    arguments = tool["schema"].get("properties") or {}
    match list(tool["schema"].get("required") or arguments):
        case [str(name)]:
            return name
    raise AgentError(
        f'the tool "{tool["name"]}" does not take a text alone',
        hint="give call_tool a dict of its arguments"
        + quote_reason(", ".join(arguments) or "none", ()),
    )


def _url_or_command(server: object) -> str | tuple[str, ...]:
    if isinstance(server, str) and is_http_url(server.strip()):
        return server.strip()
    words = server if isinstance(server, list | tuple) else ()
    if words and all(isinstance(each, str | os.PathLike) for each in words):
        return tuple(map(os.fspath, words))
    raise FlowError(
        "an Mcp needs an http(s) URL, or a command as a list",
        code="BAD_SETTING",
        hint='write it as in Mcp("http://localhost:9001/mcp") or Mcp(["python", "server.py"])',
    )
