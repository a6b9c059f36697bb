"""Removing the reasoning that some models write in tags, such as `<think>`, before an answer."""

import re
from collections.abc import Callable

from fanflow.calls.sanitize import repair_surrogates, split_trailing_surrogate

_CLOSING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
}
# Where a chat template opens the tag itself, the model writes only the closing tag.
_LONE_CLOSING_TAG = re.compile(r"""(?<![ \t"'(])</think>""")


def without_thinking(text: str) -> str:
    """Return `text` without its leading reasoning. A tag that opens later is part of the answer."""
    text = repair_surrogates(text)
    if lone := _LONE_CLOSING_TAG.search(text):
        before = text[: lone.start()]
        # After an odd number of backticks, the tag is quoted as code.
        if "<think>" not in before and before.count("`") % 2 == 0:
            text = text[lone.end() :].lstrip()
    while closing_tag := _closing_tag_for(text):
        text = text.partition(closing_tag)[2].lstrip()
    return text


class ThinkingFilter:
    """Passes on the chunks of one reply, once they are known not to be reasoning."""

    def __init__(self, send_chunk: Callable[[str], None]) -> None:
        self._send_chunk = send_chunk
        self._buffer = ""
        self._closing_tag: str | None = None
        self._has_skipped_thinking = self._is_in_answer = False

    def add(self, text: str) -> None:
        self._buffer += text
        while not self._is_in_answer:
            if self._closing_tag:
                _, closed, rest = self._buffer.partition(self._closing_tag)
                self._buffer = rest if closed else self._buffer[-len(self._closing_tag) :]
                if not closed:
                    return
                self._has_skipped_thinking = True
            start = self._buffer.lstrip()
            self._closing_tag = _closing_tag_for(start)
            if not self._closing_tag and any(tag.startswith(start) for tag in _CLOSING_TAGS):
                return
            self._buffer = start if self._has_skipped_thinking else self._buffer
            self._is_in_answer = not self._closing_tag
        ready, self._buffer = split_trailing_surrogate(self._buffer)
        if ready:
            self._send_chunk(ready)


def _closing_tag_for(text: str) -> str | None:
    start = text.lstrip()
    return next((_CLOSING_TAGS[tag] for tag in _CLOSING_TAGS if start.startswith(tag)), None)
