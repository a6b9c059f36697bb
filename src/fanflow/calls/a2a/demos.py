"""The `demo:` agents, which run inside this process and need no model or socket.

The summary, keywords, stats and judge agents only count words, so they work in any language. The
mood agents, which are for trying out votes, each label English text from word lists of their own.
"""

import json
import re
import unicodedata
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import httpx
from a2a.types import AgentCard, AgentInterface, Message, Role, SendMessageRequest, StreamResponse
from google.protobuf.json_format import MessageToDict, ParseDict

from fanflow.calls.a2a.parts import parts_of, result_of_message
from fanflow.calls.http import Server
from fanflow.errors import AgentError, did_you_mean
from fanflow.state.reading import UPSTREAM_HEADING

MAX_KEYWORDS = 5
MAX_SUMMARY_LENGTH = 300

_ADDRESS = "http://demo.invalid"  # A reserved domain, which is never resolved.
_SENTENCE_END = re.compile(r"(?<=[.!?؟।])\s+|(?<=[。！？])|\n\s*\n")
# The headings and labels that a flow or another demo adds to an answer, which are not counted.
_LABELS = re.compile(
    rf"^({re.escape(UPSTREAM_HEADING)}$|---$|\[\S+\]$|(Summary|Keywords): |Stats: .*)", re.MULTILINE
)
_STOP_WORDS = re.compile(
    r"about|after|all|also|an?|and|any|are|as|at|be|because|been|before|but|by|can|could|did|do"
    r"|does|for|from|had|has|have|he|her|his|how|if|in|into|is|it|its|me|more|most|my|no|not|of|on"
    r"|or|our|out|she|should|so|some|than|that|the|their|them|then|there|these|they|this|those|to"
    r"|up|us|was|we|were|what|when|where|which|while|who|why|will|with|would|you|your"
)
_NEGATIONS = ("not", "no", "never", "hardly")
# The mood agents report these dollars for a call, so that `flow eval` has a saving to show.
_PRETEND_COSTS = {"demo:mood-a": 0.0001, "demo:mood-b": 0.0001, "demo:mood-c": 0.002}


def is_demo(reference: str) -> bool:
    """Return whether an agent reference is a `demo:` name."""
    return reference.startswith("demo:")


def demo_server(reference: str) -> Server:
    """Return a Server whose requests the named demo agent answers in memory."""
    if reference not in DEMOS:
        hint = did_you_mean(reference, DEMOS) or f"choose from {', '.join(DEMOS)}"
        raise AgentError(f'there is no demo agent "{reference}"', hint=hint)
    transport = httpx.MockTransport(partial(_serve, reference))
    return Server(f"the agent {reference}", httpx.URL(_ADDRESS), {}, "", "", transport)


def _serve(name: str, request: httpx.Request) -> httpx.Response:
    """Act as a minimal A2A server: return a card, or answer a message with a message."""
    if request.method == "GET":
        interface = AgentInterface(url=_ADDRESS, protocol_binding="JSONRPC", protocol_version="1.0")
        card = AgentCard(name=name, supported_interfaces=[interface])
        return httpx.Response(200, json=MessageToDict(card))
    call = json.loads(request.content)
    asked = ParseDict(call["params"], SendMessageRequest()).message
    parts = parts_of(DEMOS[name](result_of_message(asked.parts)["output_text"]))
    answer = Message(message_id=str(uuid.uuid4()), role=Role.ROLE_AGENT, parts=parts)
    if name in _PRETEND_COSTS:
        usage = {"calls": 1, "input_tokens": 0, "output_tokens": 0, "cost": _PRETEND_COSTS[name]}
        answer.metadata.update({"usage": usage})
    result = MessageToDict(StreamResponse(message=answer))
    return httpx.Response(200, json={"jsonrpc": "2.0", "id": call["id"], "result": result})


def _echo(text: str) -> dict[str, Any]:
    return {"output_text": text}


def _summary(text: str) -> dict[str, Any]:
    """Pick the sentence whose words are most frequent in the whole text."""
    counts = Counter(_terms(text))
    # An earlier agent's answer adds to the word counts, but the sentence must be the user's.
    text = text.partition(UPSTREAM_HEADING)[0]
    best = max(
        _sentences(text), key=lambda each: sum(counts[t] for t in set(_terms(each))), default=""
    )
    if len(best) > MAX_SUMMARY_LENGTH:
        best = f"{best[:MAX_SUMMARY_LENGTH]}…"
    return {"output_text": f"Summary: {best or '(no text)'}"}


def _keywords(text: str) -> dict[str, Any]:
    """List the most frequent words. Ties go to longer words, which tend to say more."""
    counts = Counter(_terms(text) or map(str.lower, _words(text)))
    found = sorted(counts, key=lambda word: (-counts[word], -len(word)))[:MAX_KEYWORDS]
    return {
        "output_text": f"Keywords: {', '.join(found) or '(none)'}",
        "output_data": {"keywords": found},
    }


def _stats(text: str) -> dict[str, Any]:
    counts = {
        "sentences": len(_sentences(text)),
        "words": sum(1 for _ in _words(text)),
        "characters": len(text),
    }
    phrases = (f"{n} {unit[:-1] if n == 1 else unit}" for unit, n in counts.items())
    return {"output_text": f"Stats: {', '.join(phrases)}", "output_data": counts}


def _judge(text: str) -> dict[str, Any]:
    """Pick the candidate that has the most words, from a prompt of `--merge best`."""
    _, *parts = re.split(r"(?m)^Candidate (\d+):$", text.rpartition("\n\n")[0])
    lengths = {n: len(each.split()) for n, each in zip(parts[::2], parts[1::2], strict=True)}
    return {"output_text": f"Answer: {max(lengths, key=lengths.__getitem__, default='none')}"}


def _sentences(text: str) -> list[str]:
    return [
        " ".join(each.split())
        for each in _SENTENCE_END.split(_LABELS.sub("", text))
        if each.strip()
    ]


def _terms(text: str) -> list[str]:
    """Return the words that carry meaning, in lower case."""
    words = map(str.lower, _words(text))
    return [word for word in words if len(word) > 1 and not _is_stop_word(word)]


def _is_stop_word(word: str) -> bool:
    """Match English function words and contractions, numbers, and Japanese words in hiragana."""
    stem, _, ending = word.replace("’", "'").partition("'")
    return bool(ending == "t" or _STOP_WORDS.fullmatch(stem) or re.fullmatch(r"[\dぁ-ゖ]+", stem))


def _words(text: str) -> Iterator[str]:
    for script, letters in groupby(_LABELS.sub("", text), _script):
        word = "".join(letters).strip("'’")
        # Chinese has no spaces, and most of its words have two characters.
        if script == "han" and len(word) > 4:
            yield from (word[start : start + 2] for start in range(0, len(word), 2))
        elif script and word:
            yield word


def _script(character: str) -> str:
    """Return a character's script, or "" if it is not part of a word.

    Japanese has no spaces, but its words tend to end where the script changes.
    """
    if "一" <= character <= "鿿":
        return "han"
    if "ぁ" <= character <= "ゖ":
        return "hiragana"
    # `\w` would cut words at their vowel marks in Hindi, Thai and others.
    return "other" if unicodedata.category(character)[0] in "LMN" or character in "'’" else ""


@dataclass(frozen=True)
class _MoodLabeller:
    """Labels a text as positive, negative or neutral by counting its `good` and `bad` words."""

    good: str
    bad: str
    handles_negation: bool = False

    def __call__(self, text: str) -> dict[str, Any]:
        words = re.findall(r"[a-z]+", re.sub(r"n['’]t\b", " not", text.lower()))
        score = sum(self._score(previous, word) for previous, word in pairwise(["", *words]))
        return {"output_text": "positive" if score > 0 else "negative" if score else "neutral"}

    def _score(self, previous: str, word: str) -> int:
        score = (word in self.good.split()) - (word in self.bad.split())
        return -score if self.handles_negation and previous in _NEGATIONS else score


_FEELINGS_MOOD = _MoodLabeller(
    good="good great love loved like liked happy glad nice lovely wonderful enjoyed thanks",
    bad="bad terrible hate hated awful sad angry upset horrible annoying disappointed worst",
)
_SERVICE_MOOD = _MoodLabeller(
    good="good great fast quick clean friendly helpful cheap easy works fresh recommend",
    bad="bad terrible slow late dirty rude broken expensive noisy cold missing refund",
)
_COMBINED_MOOD = _MoodLabeller(
    good=f"{_FEELINGS_MOOD.good} {_SERVICE_MOOD.good} excellent perfect best",
    bad=f"{_FEELINGS_MOOD.bad} {_SERVICE_MOOD.bad} poor useless waste",
    handles_negation=True,
)

DEMOS: dict[str, Callable[[str], dict[str, Any]]] = {
    "demo:summary": _summary,
    "demo:keywords": _keywords,
    "demo:stats": _stats,
    "demo:echo": _echo,
    "demo:mood-a": _FEELINGS_MOOD,
    "demo:mood-b": _SERVICE_MOOD,
    "demo:mood-c": _COMBINED_MOOD,
    "demo:judge": _judge,
}
