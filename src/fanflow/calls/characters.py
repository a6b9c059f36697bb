"""Characters that arrive in halves.

JavaScript and Java count text in UTF-16, so their servers may end a chunk halfway through an emoji.
"""

import re

_HALF = re.compile("[\ud800-\udfff]")


def has_halves(text: str) -> bool:
    return bool(_HALF.search(text))


def whole_characters(text: str) -> str:
    """Join the halves that belong together. One that is alone becomes U+FFFD."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def finished_characters(text: str) -> tuple[str, str]:
    """The text that can be passed on, and a last half that must wait for its other."""
    end = len(text) - ("\ud800" <= text[-1:] <= "\udbff")
    return whole_characters(text[:end]), text[end:]
