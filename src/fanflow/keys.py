"""Keys are named by the variable that holds them, so that no file of a project holds one."""

import os
import re

from fanflow.errors import AgentError, FlowError

VARIABLE_HINT = "give a name such as GROQ_API_KEY, and set that to the key in .env"

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PASTED_KEY = re.compile(r"(?=.*[a-z])(?=.*\d)(.*[A-Za-z0-9]{20}|(?=.*[A-Z]).{24})")


def is_variable(name: object) -> bool:
    """Messages show the name, so the key itself must never be taken for one."""
    return isinstance(name, str) and bool(_VARIABLE.fullmatch(name) and not _PASTED_KEY.match(name))


def check_key_env(name: str | None) -> None:
    if not (name is None or is_variable(name)):
        raise FlowError(
            "`key_env` is not a variable's name", code="BAD_SETTING", hint=VARIABLE_HINT
        )


def key_in(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def key_hint(variable: str) -> str:
    return f"set {variable} to a valid key, in .env or in the environment"


def missing_key(name: str, variable: str) -> AgentError:
    return AgentError(f"{name} needs {variable}", hint=key_hint(variable))
