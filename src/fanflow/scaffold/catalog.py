"""What there is to choose from: templates, runtime sources and model providers."""

from collections.abc import Collection
from dataclasses import dataclass

from fanflow.errors import UsageError, did_you_mean


@dataclass(frozen=True, kw_only=True)
class Template:
    name: str
    summary: str
    """Also a project's description, until it is given its own."""
    shape: tuple[str, ...]
    nodes: tuple[str, ...]
    """The nodes and groups that it has besides its branches."""
    branches: tuple[str, ...] = ("agent_a", "agent_b")
    fewest: int = 2
    most: int = 32
    example: str = "Cats sleep all day. Cats hunt at night."
    needs_model: bool = False
    """Whether its own nodes ask a model, whoever answers for the branches."""


_TEMPLATES = (
    Template(
        name="flow-parallel",
        summary="Asks several agents at once, and merges their answers.",
        shape=(
            "START ─┬─ agent_a ─┬─ merge ── business_logic ── END",
            "       └─ agent_b ─┘",
        ),
        nodes=("merge", "business_logic"),
    ),
    Template(
        name="flow-sequential",
        summary="Asks agents in turn, each with the question and the answer before it.",
        shape=("START ── agent_a ── agent_b ── business_logic ── END",),
        nodes=("business_logic",),
    ),
    Template(
        name="flow-route",
        summary="Asks only the agents that suit the question, and merges their answers.",
        shape=(
            "START ┄┬┄ summary ──┬─ merge ── business_logic ── END",
            "       ├┄ keywords ─┤",
            "       └┄ stats ────┘",
        ),
        nodes=("merge", "business_logic"),
        branches=("summary", "keywords", "stats"),
        example="Keywords and stats, please: cats sleep all day, and cats hunt at night.",
    ),
    Template(
        name="flow-map",
        summary="Splits the input into items, works on all at once, and merges them in order.",
        shape=(
            "START ─┬─ worker[0] ─┬─ merge ── business_logic ── END",
            "       ├─ worker[1] ─┤",
            "       └─ worker[n] ─┘",
        ),
        nodes=("merge", "business_logic"),
        branches=("worker",),
        fewest=1,
        example="Cats sleep all day; owls hunt at night; fish never blink",
    ),
    Template(
        name="flow-research",
        summary="Plans, researches several sides at once, and revises a report until it passes.",
        shape=(
            "START ── plan ─┬─ background ─┬─ merge ── judge ── END",
            "               ├─ evidence ───┤            ┆ ↑",
            "               └─ risks ──────┘           revise",
        ),
        nodes=("plan", "research", "merge", "judge", "revise"),
        branches=("background", "evidence", "risks"),
        most=8,
        example="Should a small team run its own database?",
        needs_model=True,
    ),
)
TEMPLATES = {template.name: template for template in _TEMPLATES}

RUNTIME_SOURCES = {
    "registry": "A2A agents, by URL or registry id. Demos stand in at first.",
    "local": "Models, called from this project.",
}
DEMOS = ("demo:summary", "demo:keywords", "demo:stats", "demo:echo")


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
