"""Putting a server's own words in our messages."""

import re
from collections.abc import Iterable

LONGEST_QUOTE = 2000
SHORTEST_SECRET = 6  # A shorter value, such as a version number, would match ordinary text.


def quoted(words: str, secrets: Iterable[str]) -> str:
    """Someone's own words, to follow ours after a colon: cut short, and without our secrets."""
    words = harmless(masked(words, secrets)).strip()
    if len(words) > LONGEST_QUOTE:
        words = f"{words[:LONGEST_QUOTE]}…"
    return f": {words}" if words else ""


def masked(words: str, secrets: Iterable[str]) -> str:
    last_words = {word for each in secrets for word in each.split()[-1:]}  # After "Bearer".
    for secret in sorted(last_words, key=lambda word: (-len(word), word)):  # One may hold another.
        if len(secret) >= SHORTEST_SECRET:
            words = words.replace(secret, "***")
    return words


def harmless(text: str) -> str:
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
