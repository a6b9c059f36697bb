"""What the demo agents do with a text. It is all counting, so it works in any language."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from fanflow.state.reading import UPSTREAM_HEADING

MOST_KEYWORDS = 5
LONGEST_SUMMARY = 300

_SENTENCE_END = re.compile(r"(?<=[.!?؟।])\s+|(?<=[。！？])|\n\s*\n")
# What a flow and the other demos put around an answer is no part of its subject.
_LABELS = re.compile(
    rf"^({re.escape(UPSTREAM_HEADING)}$|---$|\[\S+\]$|(Summary|Keywords): |Stats: .*)", re.MULTILINE
)
_FILLERS = re.compile(
    r"about|after|all|also|an?|and|any|are|as|at|be|because|been|before|but|by|can|could|did|do"
    r"|does|for|from|had|has|have|he|her|his|how|if|in|into|is|it|its|me|more|most|my|no|not|of|on"
    r"|or|our|out|she|should|so|some|than|that|the|their|them|then|there|these|they|this|those|to"
    r"|up|us|was|we|were|what|when|where|which|while|who|why|will|with|would|you|your"
)


def echo(text: str) -> dict[str, Any]:
    return {"output_text": text}


def summary(text: str) -> dict[str, Any]:
    """The sentence whose words the rest of the text uses most."""
    counts = Counter(_terms(text))
    # An earlier agent's answer adds weight to words, but the sentence is one of the user's own.
    text = text.partition(UPSTREAM_HEADING)[0]
    best = max(
        _sentences(text), key=lambda each: sum(counts[t] for t in set(_terms(each))), default=""
    )
    if len(best) > LONGEST_SUMMARY:
        best = f"{best[:LONGEST_SUMMARY]}…"
    return {"output_text": f"Summary: {best or '(no text)'}"}


def keywords(text: str) -> dict[str, Any]:
    """The most used words. Of words used equally often, the longer tend to say more."""
    counts = Counter(_terms(text) or map(str.lower, _words(text)))
    found = sorted(counts, key=lambda word: (-counts[word], -len(word)))[:MOST_KEYWORDS]
    return {
        "output_text": f"Keywords: {', '.join(found) or '(none)'}",
        "output_data": {"keywords": found},
    }


def stats(text: str) -> dict[str, Any]:
    counts = {
        "sentences": len(_sentences(text)),
        "words": sum(1 for _ in _words(text)),
        "characters": len(text),
    }
    phrases = (f"{n} {unit[:-1] if n == 1 else unit}" for unit, n in counts.items())
    return {"output_text": f"Stats: {', '.join(phrases)}", "output_data": counts}


def _sentences(text: str) -> list[str]:
    return [
        " ".join(each.split())
        for each in _SENTENCE_END.split(_LABELS.sub("", text))
        if each.strip()
    ]


def _terms(text: str) -> list[str]:
    words = map(str.lower, _words(text))
    return [word for word in words if len(word) > 1 and not _is_filler(word)]


def _is_filler(word: str) -> bool:
    """English function words and contractions, numbers, and Japanese particles and endings."""
    stem, _, ending = word.replace("’", "'").partition("'")
    return bool(ending == "t" or _FILLERS.fullmatch(stem) or re.fullmatch(r"[\dぁ-ゖ]+", stem))


def _words(text: str) -> Iterator[str]:
    for script, letters in groupby(_LABELS.sub("", text), _script):
        word = "".join(letters).strip("'’")
        if script == "han" and len(word) > 4:  # Chinese has no spaces, and most words are pairs.
            yield from (word[start : start + 2] for start in range(0, len(word), 2))
        elif script and word:
            yield word


def _script(character: str) -> str:
    """Japanese has no spaces either, but its words end where the script changes."""
    if "一" <= character <= "鿿":
        return "han"
    if "ぁ" <= character <= "ゖ":
        return "hiragana"
    # `\w` would cut words at their vowel marks in Hindi, Thai and others.
    return "other" if unicodedata.category(character)[0] in "LMN" or character in "'’" else ""
