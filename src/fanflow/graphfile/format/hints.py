"""Helpers for messages: suggesting a correction for a misspelt name, and listing names."""

from collections.abc import Collection, Iterable

from fanflow.errors import closest_match
from fanflow.graph.checks.facts import MAX_SUGGESTIONS

MAX_NAMES_SHOWN = 8


class Suggester:
    """Suggests corrections for a limited number of names, as each compares against all others."""

    def __init__(self) -> None:
        self._remaining = MAX_SUGGESTIONS

    def suggest(self, word: str, known: Collection[str]) -> str | None:
        """Return the known name closest to `word`, or None if none is close or the limit is hit."""
        self._remaining -= 1
        return closest_match(word, known) if self._remaining >= 0 else None

    def hint(self, word: str, known: Collection[str], otherwise: str) -> str:
        """Return a "did you mean" hint, or `otherwise` if there is no suggestion."""
        suggestion = self.suggest(word, known)
        return f'did you mean "{suggestion}"?' if suggestion else otherwise


def join_quoted(names: Iterable[str]) -> str:
    """Format names as `"a", "b" and "c"`, abbreviating a long list."""
    words = [f'"{name}"' for name in names]
    if len(words) > MAX_NAMES_SHOWN:
        words[MAX_NAMES_SHOWN:] = [f"{len(words) - MAX_NAMES_SHOWN} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
