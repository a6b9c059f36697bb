"""Mcp: an MCP server, as a user describes it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from fanflow.errors import FlowError
from fanflow.keys import check_key_env
from fanflow.urls import is_http_url, without_secrets

_BEFORE_A_NAME = ("-y", "--yes", "-m", "run")  # As in `npx -y NAME` and `python -m NAME`.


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
        vars(self).update(server=_checked(server), key_env=key_env)

    def __str__(self) -> str:
        """Fit for a message: the rest of a command may hold a secret."""
        if isinstance(self.server, str):
            return without_secrets(self.server)
        words = [PurePath(self.server[0]).name]
        for word in self.server[1:]:
            if word not in _BEFORE_A_NAME and (word.startswith("-") or "=" in word):
                break
            words.append(without_secrets(word) if "://" in word else word)
            if word not in _BEFORE_A_NAME:
                break
        return " ".join(words)

    def __repr__(self) -> str:
        return f"Mcp({str(self)!r}, key_env={self.key_env!r})"


def _checked(server: object) -> str | tuple[str, ...]:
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
