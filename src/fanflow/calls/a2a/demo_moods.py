"""Demo agents to vote with. Each labels an English text's mood by word lists of its own."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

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
