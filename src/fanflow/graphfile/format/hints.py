"""Helping with names in messages."""

from collections.abc import Collection, Iterable

from fanflow.errors import nearest
from fanflow.graph.checks.facts import MAX_GUESSES

MAX_NAMES_SHOWN = 8


class Guesser:
    """Guesses at misspelt names, up to a limit, as each guess reads every known name."""

    def __init__(self) -> None:
        self._guesses_left = MAX_GUESSES

    def meant(self, word: str, known: Collection[str]) -> str | None:
        self._guesses_left -= 1
        return nearest(word, known) if self._guesses_left >= 0 else None

    def hint(self, word: str, known: Collection[str], otherwise: str) -> str:
        meant = self.meant(word, known)
        return f'did you mean "{meant}"?' if meant else otherwise


def join_quoted(names: Iterable[str]) -> str:
    """`"a", "b" and "c"`."""
    words = [f'"{name}"' for name in names]
    if len(words) > MAX_NAMES_SHOWN:
        words[MAX_NAMES_SHOWN:] = [f"{len(words) - MAX_NAMES_SHOWN} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
