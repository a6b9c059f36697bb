"""What there is to choose from, and reading a choice as it was typed."""

from collections.abc import Collection

from fanflow.errors import UsageError, did_you_mean
from fanflow.scaffold.manifest import TEMPLATES

RUNTIME_SOURCES = {
    "registry": "A2A agents, by URL or registry id. Demos stand in at first.",
    "local": "Models, called from this project.",
}
TEXT_DEMOS = ("demo:summary", "demo:keywords", "demo:stats", "demo:echo")
MOOD_DEMOS = ("demo:mood-a", "demo:mood-b", "demo:mood-c")
DEMOS = (*TEXT_DEMOS, *MOOD_DEMOS)


def choose(kind: str, word: str, known: Collection[str]) -> str:
    """The known word that was typed, in any case, or an error that suggests the near one."""
    if (typed := word.strip().lower()) in known:
        return typed
    hint = did_you_mean(typed, known) or f"choose from {', '.join(known)}"
    raise UsageError(f'there is no {kind} "{word}"', hint=hint)


def choose_template(word: str) -> str:
    """`parallel` is short for `flow-parallel`."""
    name = f"flow-{word.lower()}"
    return name if name in TEMPLATES else choose("template", word, TEMPLATES)
