"""Leaving out the reasoning that some models write ahead of their answer."""

import re
from collections.abc import Callable

from fanflow.calls.sanitize import finished_characters, repair_surrogates

_CLOSERS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
}
# Where a chat template opens the tag itself, the model writes only its end.
_LONE_CLOSER = re.compile(r"""(?<![ \t"'(])</think>""")


def without_thinking(text: str) -> str:
    """A tag that comes later than the start is part of the answer."""
    text = repair_surrogates(text)
    if lone := _LONE_CLOSER.search(text):
        before = text[: lone.start()]
        if "<think>" not in before and before.count("`") % 2 == 0:  # Nor is it shown as code.
            text = text[lone.end() :].lstrip()
    while closer := _closer_for(text):
        text = text.partition(closer)[2].lstrip()
    return text


class AnswerChunks:
    """Passes on one reply's chunks, once they are known to be no part of its reasoning."""

    def __init__(self, send_chunk: Callable[[str], None]) -> None:
        self._send_chunk = send_chunk
        self._held = ""
        self._closer: str | None = None
        self._has_thought = self._has_begun = False

    def add(self, text: str) -> None:
        self._held += text
        while not self._has_begun:
            if self._closer:
                _, closed, rest = self._held.partition(self._closer)
                self._held = rest if closed else self._held[-len(self._closer) :]
                if not closed:
                    return
                self._has_thought = True
            start = self._held.lstrip()
            self._closer = _closer_for(start)
            if not self._closer and any(opener.startswith(start) for opener in _CLOSERS):
                return
            self._held = start if self._has_thought else self._held
            self._has_begun = not self._closer
        ready, self._held = finished_characters(self._held)
        if ready:
            self._send_chunk(ready)


def _closer_for(text: str) -> str | None:
    start = text.lstrip()
    return next((closer for opener, closer in _CLOSERS.items() if start.startswith(opener)), None)
