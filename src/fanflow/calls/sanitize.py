"""Making text from other servers safe to quote, print and encode.

This covers secrets, terminal control codes and lone UTF-16 surrogates. JavaScript and Java count
text in UTF-16, so their servers may end a chunk halfway through an emoji.
"""

import re
from collections.abc import Iterable

MAX_QUOTE_LENGTH = 2000
MIN_SECRET_LENGTH = 6  # A shorter value, such as a version number, would match ordinary text.

_SURROGATE = re.compile("[\ud800-\udfff]")


def quote_reason(text: str, secrets: Iterable[str]) -> str:
    """Return a server's text as ": text", masked and truncated, to append to an error message."""
    text = strip_control_characters(mask_secrets(text, secrets)).strip()
    if len(text) > MAX_QUOTE_LENGTH:
        text = f"{text[:MAX_QUOTE_LENGTH]}…"
    return f": {text}" if text else ""


def mask_secrets(text: str, secrets: Iterable[str]) -> str:
    """Replace each of `secrets` in `text` with `***`."""
    tokens = {word for each in secrets for word in each.split()[-1:]}  # Drops "Bearer".
    # Longest first, because one secret may contain another.
    for secret in sorted(tokens, key=lambda word: (-len(word), word)):
        if len(secret) >= MIN_SECRET_LENGTH:
            text = text.replace(secret, "***")
    return text


def strip_control_characters(text: str) -> str:
    """Remove the control codes with which a text could manipulate a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def error_message_in(body: object) -> str:
    """Return the message from the JSON body of an error response, or "" if it has none."""
    while body and isinstance(body, dict | list):
        if isinstance(body, list):
            body = body[0]
        else:
            body = next(filter(None, map(body.get, ("message", "error", "detail", "msg"))), None)
    is_web_page = isinstance(body, str) and body.lstrip().startswith("<")
    return body if isinstance(body, str) and not is_web_page else ""


def has_surrogates(text: str) -> bool:
    """Return whether `text` contains half of a UTF-16 surrogate pair."""
    return bool(_SURROGATE.search(text))


def repair_surrogates(text: str) -> str:
    """Join surrogate pairs into characters, and replace each lone surrogate with U+FFFD."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def split_trailing_surrogate(text: str) -> tuple[str, str]:
    """Split a chunk into its complete characters, and a last surrogate that awaits its pair."""
    end = len(text) - ("\ud800" <= text[-1:] <= "\udbff")
    return repair_surrogates(text[:end]), text[end:]
