"""Validating the agents, models and MCP servers that a user types, before they go into code.

These values are committed with the project, so any that seems to hold a secret is refused.
"""

import re
import shlex
from urllib.parse import unquote

from fanflow.errors import UsageError
from fanflow.keys import VARIABLE_HINT, is_variable_name
from fanflow.scaffold.names import decode_argument
from fanflow.urls import begins_as_url, holds_secret, is_http_url

_SECRET_ARGUMENT = re.compile(
    r"""-+([\w-]*(api|access|secret|private|auth)[-_]?)?key(=|$)
      | -[\w-]*(token|secret|password)(=|$)
      | \w*(key|token|secret|password)=  # NAME=value, as given to `env`.
      | [\w-]*(authorization|key|token):\s*+(bearer\s*+|basic\s*+)?+[^$]  # ${NAME} is safe.
      | (eyJ|sk-|gh[pousr]_|AIza)[\w-]{8}
    """,
    re.IGNORECASE | re.VERBOSE,
)
_KEY_IN_PATH = re.compile(
    r"""[/=:](eyJ|AIza|gh[pousr]_|sk[-_]|tvly-|xox[abp]-)[\w-]{8}  # Well-known prefixes.
      | /(?i:(api[-_]?)?key|token|secret)[/=:_-][\w-]{8}
      | (?<![^\W_])(?=[^\W_]*[a-z])(?=[^\W_]*[A-Z])(?=[^\W_]*\d[A-Za-z])[^\W_]{20}  # Random text.
    """,
    re.VERBOSE | re.ASCII,
)
# Many hosted MCP servers use a UUID as a key. In other URLs it names an agent or an account.
_UUID_IN_PATH = re.compile(r"/(\w+[-_])?[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}(/|$)", re.I)
_SHELL_SYNTAX = re.compile(r"([&|;<>]+$|[~$])")


def model_name(typed: str) -> str:
    """Return a model's name without surrounding spaces. Raises UsageError if it is invalid."""
    if not re.fullmatch(r"\S+", name := decode_argument(typed).strip()):
        raise UsageError(f'"{typed}" is not a model\'s name', hint="give one such as llama3.2")
    return name


def tool_name(typed: str) -> str:
    """Return an MCP tool's name without surrounding spaces. Raises UsageError if it is invalid."""
    if not re.fullmatch(r"[\w./-]{1,128}", name := typed.strip()):
        raise UsageError(f'"{typed}" is not a tool\'s name', hint="give one such as search")
    return name


def command_words(command: str) -> list[str]:
    """Split a command as a shell does, but keep the backslashes of a Windows path.

    A backslash escapes only a space or a quote. Raise ValueError if a quote is left open.
    """
    protected = re.sub(r"""\\(?![ "'])""", "\0", command)  # No argument can hold a NUL.
    return [word.replace("\0", "\\") for word in shlex.split(protected)]


def mcp_server(typed: str) -> str:
    """Validate an MCP server's URL or command, and return it.

    Error messages never include the value, because it may hold a key.
    """
    hint = "give a URL such as http://localhost:9001/mcp, or a command such as 'python server.py'"
    server = decode_argument(typed).strip()
    try:
        words = [server] if begins_as_url(server) else command_words(server)
    except ValueError:
        raise UsageError("the MCP server's command has an open quote", hint=hint) from None
    is_address = is_meant_as_url("".join(words[:1])) or re.fullmatch(r"\w+\.[\w.:-]+/mcp/?", server)
    if not words or (is_address and not is_http_url(server, allow_spaces=False)):
        raise UsageError("the MCP server is neither a URL nor a command", hint=hint)
    for word in words:
        check_no_key("the MCP server", word)
        if _UUID_IN_PATH.search(_path_of(word)):
            raise _key_in_path_error("the MCP server")
        if _SECRET_ARGUMENT.match(word):
            raise _secret_error("the MCP server")
    if not begins_as_url(server) and ("=" in words[0] or any(map(_SHELL_SYNTAX.match, words))):
        hint = "write out ~ and $NAME, set a variable with `env NAME=value`, or use `sh -c '…'`"
        raise UsageError("the MCP server's command needs a shell, and is run with none", hint=hint)
    return server


def is_meant_as_url(text: str) -> bool:
    """Whether text looks like an attempt at a URL, even a malformed one."""
    return bool(re.search(r"://|^https?:/|^(localhost|\d+(\.\d+){3}):\d", text, re.I))


def check_no_key(subject: str, text: str) -> None:
    """Refuse a URL that has a login or a key. `subject` names it in the message."""
    if holds_secret(text):
        raise _secret_error(subject)
    if _KEY_IN_PATH.search(_path_of(text)):
        raise _key_in_path_error(subject)


def check_setting(field: str, value: str) -> None:
    """Validate a `key_env` or a `base_url`. Messages omit the value, which may be a key."""
    if field == "key_env" and not is_variable_name(value):
        raise UsageError("the key's variable has no valid name", hint=VARIABLE_HINT)
    if field == "base_url" and not is_http_url(value, allow_spaces=False):
        hint = "begin it with http:// or https://, as in https://api.groq.com/openai/v1"
        raise UsageError("the base URL is not a URL", hint=hint)
    if field == "base_url":
        check_no_key("the base URL", value)


def _path_of(text: str) -> str:
    found = re.search(r"://[^/?#]*([^?#]*)", text)
    return unquote(found[1]) if found else ""


def _key_in_path_error(subject: str) -> UsageError:
    return UsageError(
        f"{subject} seems to have a key in its path, which would be committed with the project",
        hint="leave that part out. Then set MY_URL to the whole URL in .env, and in config.py "
        'write os.getenv("MY_URL", "…") around the short one. If it is not a key, put it back',
    )


def _secret_error(subject: str) -> UsageError:
    return UsageError(
        f"{subject} holds a login or a key, which would be committed with the project",
        hint="leave it out, keep it in .env, and name its variable with --key-env",
    )
