"""Reading the exceptions of the providers' packages: their HTTP status, body and cause.

Exceptions are matched by name and attribute, because the packages are optional, and do not all use
the same HTTP library.
"""

import re
from collections.abc import Mapping

from fanflow.calls.proxy_and_tls import causes_of
from fanflow.calls.retry import REQUEST_TOO_LARGE
from fanflow.errors import AgentError

_NO_CONNECTION = {"ConnectError", "ConnectTimeout", "ConnectionError", "UnsupportedProtocol"}
_BROKEN_CONNECTION = {"APIConnectionError", "NetworkError", "RemoteProtocolError", "ReadTimeout"}

# The types and codes that an error has in place of a status, when it comes after HTTP 200.
_STATUS_BY_LABEL = {
    "flow_error": 424,
    "insufficient_quota": 429,
    "rate_limit": 429,
    "RESOURCE_EXHAUSTED": 429,
    "overloaded": 529,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "content_filter": 400,
    "content_policy": 400,
    "server_error": 500,
}
_NUMERIC_CODE = re.compile(r"""['"](?:code|status)['"]: ['"]?([45]\d\d)\b""")

_PROMPT_TOO_LONG = re.compile(
    r"(prompt|input|message|request)s? (is )?too (long|large)|context[ _](length|window|size)"
    r"|maximum prompt length|token count .{0,40}exceeds|reduce the length|model token limit"
    r"|ContextWindowExceeded|tokens exceed the configured limit",
    re.IGNORECASE,
)


class PromptTooLong(AgentError):
    """A model refused a request because its messages do not fit."""


def body_of(error: Exception) -> object:
    """Return the error that the server sent, or None if the exception holds none."""
    if not (isinstance(error, ValueError) and error.args):
        return getattr(error, "body", None) or getattr(error, "error", None)
    # LangChain wraps some errors that come after HTTP 200 in a ValueError, whole or as their text.
    if isinstance(wrapped := error.args[0], str):
        return wrapped if any(label in wrapped for label in _STATUS_BY_LABEL) else None
    return wrapped if isinstance(wrapped, dict) else getattr(wrapped, "__dict__", None)


def status_of(error: Exception) -> int | None:
    """Return the HTTP status of the server's error, or None if the exception is not one.

    An error that comes after HTTP 200 has the status that its type or code stands for, or else 500.
    """
    if (status := getattr(error, "status_code", None) or 0) >= 400:
        return status
    if not (text := str(body_of(error) or "")):
        return None
    if code := _NUMERIC_CODE.search(text):
        return int(code[1])
    return next((status for label, status in _STATUS_BY_LABEL.items() if label in text), 500)


def retry_after_of(error: Exception) -> str:
    """Return the wait that the response's headers ask for, in the form of `Retry-After`."""
    responses = filter(None, (getattr(each, "response", None) for each in causes_of(error)))
    headers: Mapping[str, str] = next((each.headers for each in responses), {})
    milliseconds = headers.get("retry-after-ms", "")
    return f"{milliseconds}e-3" if milliseconds else headers.get("retry-after", "")


def is_prompt_too_long(error: Exception) -> bool:
    """Return whether the server refused a request for its size."""
    status, text = status_of(error), str(body_of(error) or error)
    if status == 429:  # A shorter prompt does not help with any other 429.
        return REQUEST_TOO_LARGE in text
    is_named = status in (400, 422, 500) and bool(_PROMPT_TOO_LONG.search(text))
    return status == 413 or is_named or "ContextOverflowError" in _kinds_of(error)


def is_unconnected(error: Exception) -> bool:
    """Return whether no connection could be made."""
    return any(type(cause).__name__ in _NO_CONNECTION for cause in causes_of(error))


def is_broken_connection(error: Exception) -> bool:
    """Return whether the connection broke before the reply was complete."""
    return bool(_kinds_of(error) & _BROKEN_CONNECTION)


def _kinds_of(error: Exception) -> set[str]:
    return {kind.__name__ for cause in causes_of(error) for kind in type(cause).__mro__}
