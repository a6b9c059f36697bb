"""Reading API keys from environment variables.

A project names each key by its variable, so that the project's source files hold no key.
"""

import os
import re

from fanflow.errors import AgentError, FlowError

VARIABLE_HINT = "give a name such as GROQ_API_KEY, and set that to the key in .env"

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PASTED_KEY = re.compile(r"(?=.*[a-z])(?=.*\d)(.*[A-Za-z0-9]{20}|(?=.*[A-Z]).{24})")


def is_variable_name(name: object) -> bool:
    """Return whether `name` is a valid variable name that does not look like a pasted key.

    Error messages show the name, so a key must never be accepted as one.
    """
    return isinstance(name, str) and bool(_VARIABLE.fullmatch(name) and not _PASTED_KEY.match(name))


def check_key_env(name: str | None) -> None:
    """Raise FlowError unless `name` is None or a variable name."""
    if not (name is None or is_variable_name(name)):
        raise FlowError(
            "`key_env` is not a variable's name", code="BAD_SETTING", hint=VARIABLE_HINT
        )


def read_key(variable: str) -> str:
    """Return the key in an environment variable, or "" if it is not set."""
    return os.environ.get(variable, "").strip()


def key_hint(variable: str) -> str:
    """Return the hint for a key that is missing or was rejected."""
    return f"set {variable} to a valid key, in .env or in the environment"


def missing_key(name: str, variable: str) -> AgentError:
    """Return the error for the callee `name`, whose key variable is not set."""
    return AgentError(f"{name} needs {variable}", hint=key_hint(variable))
