"""Putting a server's own words in our messages.

Characters that arrive in halves.

JavaScript and Java count text in UTF-16, so their servers may end a chunk halfway through an emoji.
"""

import re
from collections.abc import Iterable

MAX_QUOTE_LENGTH = 2000
SHORTEST_SECRET = 6  # A shorter value, such as a version number, would match ordinary text.


def quote_reason(words: str, secrets: Iterable[str]) -> str:
    """Someone's own words, to follow ours after a colon: cut short, and without our secrets."""
    words = strip_control_characters(mask_secrets(words, secrets)).strip()
    if len(words) > MAX_QUOTE_LENGTH:
        words = f"{words[:MAX_QUOTE_LENGTH]}…"
    return f": {words}" if words else ""


def mask_secrets(words: str, secrets: Iterable[str]) -> str:
    last_words = {word for each in secrets for word in each.split()[-1:]}  # After "Bearer".
    for secret in sorted(last_words, key=lambda word: (-len(word), word)):  # One may hold another.
        if len(secret) >= SHORTEST_SECRET:
            words = words.replace(secret, "***")
    return words


def strip_control_characters(text: str) -> str:
    """Without the control codes that would let it drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def stated_reason(body: object) -> str:
    """The message in an error's JSON body, in any of the usual places."""
    while body and isinstance(body, dict | list):
        if isinstance(body, list):
            body = body[0]
        else:
            body = next(filter(None, map(body.get, ("message", "error", "detail", "msg"))), None)
    is_page = isinstance(body, str) and body.lstrip().startswith("<")
    return body if isinstance(body, str) and not is_page else ""


_HALF = re.compile("[\ud800-\udfff]")


def has_surrogates(text: str) -> bool:
    return bool(_HALF.search(text))


def repair_surrogates(text: str) -> str:
    """Join the halves that belong together. One that is alone becomes U+FFFD."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def finished_characters(text: str) -> tuple[str, str]:
    """The text that can be passed on, and a last half that must wait for its other."""
    end = len(text) - ("\ud800" <= text[-1:] <= "\udbff")
    return repair_surrogates(text[:end]), text[end:]
