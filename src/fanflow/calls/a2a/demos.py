"""Small A2A agents that need no model, answering from memory instead of through a socket.

What the demo agents do with a text. It is all counting, so it works in any language.

Demo agents to vote with. Each labels an English text's mood by word lists of its own.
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

ADDRESS = "http://demo.invalid"  # Reserved, and never looked up.


def is_demo(reference: str) -> bool:
    return reference.startswith("demo:")


def demo_server(reference: str) -> Server:
    if reference not in DEMOS:
        hint = did_you_mean(reference, DEMOS) or f"choose from {', '.join(DEMOS)}"
        raise AgentError(f'there is no demo agent "{reference}"', hint=hint)
    transport = httpx.MockTransport(partial(_serve, reference))
    return Server(f"the agent {reference}", httpx.URL(ADDRESS), {}, "", "", transport)


def _serve(name: str, request: httpx.Request) -> httpx.Response:
    """The least that an A2A agent must do: show a card, and answer a message with a message."""
    if request.method == "GET":
        interface = AgentInterface(url=ADDRESS, protocol_binding="JSONRPC", protocol_version="1.0")
        card = AgentCard(name=name, supported_interfaces=[interface])
        return httpx.Response(200, json=MessageToDict(card))
    call = json.loads(request.content)
    asked = ParseDict(call["params"], SendMessageRequest()).message
    parts = parts_of(DEMOS[name](result_of_message(asked.parts)["output_text"]))
    answer = Message(message_id=str(uuid.uuid4()), role=Role.ROLE_AGENT, parts=parts)
    result = MessageToDict(StreamResponse(message=answer))
    return httpx.Response(200, json={"jsonrpc": "2.0", "id": call["id"], "result": result})


MAX_KEYWORDS = 5
MAX_SUMMARY_LENGTH = 300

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
    if len(best) > MAX_SUMMARY_LENGTH:
        best = f"{best[:MAX_SUMMARY_LENGTH]}…"
    return {"output_text": f"Summary: {best or '(no text)'}"}


def keywords(text: str) -> dict[str, Any]:
    """The most used words. Of words used equally often, the longer tend to say more."""
    counts = Counter(_terms(text) or map(str.lower, _words(text)))
    found = sorted(counts, key=lambda word: (-counts[word], -len(word)))[:MAX_KEYWORDS]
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


_NEGATIONS = ("not", "no", "never", "hardly")


@dataclass(frozen=True)
class Mood:
    good: str
    bad: str
    minds_negation: bool = False

    def __call__(self, text: str) -> dict[str, Any]:
        words = re.findall(r"[a-z]+", re.sub(r"n['’]t\b", " not", text.lower()))
        score = sum(self._worth(before, word) for before, word in pairwise(["", *words]))
        return {"output_text": "positive" if score > 0 else "negative" if score else "neutral"}

    def _worth(self, before: str, word: str) -> int:
        worth = (word in self.good.split()) - (word in self.bad.split())
        return -worth if self.minds_negation and before in _NEGATIONS else worth


of_feelings = Mood(
    good="good great love loved like liked happy glad nice lovely wonderful enjoyed thanks",
    bad="bad terrible hate hated awful sad angry upset horrible annoying disappointed worst",
)
of_service = Mood(
    good="good great fast quick clean friendly helpful cheap easy works fresh recommend",
    bad="bad terrible slow late dirty rude broken expensive noisy cold missing refund",
)
of_both = Mood(
    good=f"{of_feelings.good} {of_service.good} excellent perfect best",
    bad=f"{of_feelings.bad} {of_service.bad} poor useless waste",
    minds_negation=True,
)

DEMOS: dict[str, Callable[[str], dict[str, Any]]] = {
    "demo:summary": summary,
    "demo:keywords": keywords,
    "demo:stats": stats,
    "demo:echo": echo,
    "demo:mood-a": of_feelings,
    "demo:mood-b": of_service,
    "demo:mood-c": of_both,
}
