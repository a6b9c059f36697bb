"""The choices that a new project has: templates, merges and demo agents."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import yaml

from fanflow.errors import UsageError, did_you_mean

PACKAGE_ROOT = Path(__file__).parents[1]
# A wheel has the templates inside the package. An editable install leaves them in the checkout.
TEMPLATE_ROOT = (
    PACKAGE_ROOT if (PACKAGE_ROOT / "templates").is_dir() else PACKAGE_ROOT.parents[1]
) / "templates"

RUNTIME_SOURCES = {
    "registry": "A2A agents, by URL or registry id. Demo agents are used at first.",
    "local": "Models, called from this project.",
}
TEXT_DEMOS = ("demo:summary", "demo:keywords", "demo:stats", "demo:echo")
MOOD_DEMOS = ("demo:mood-a", "demo:mood-b", "demo:mood-c")
DEMOS = (*TEXT_DEMOS, *MOOD_DEMOS, "demo:judge")
VOTE_INSTRUCTIONS = (
    'Reason first if that helps. End with a line "Answer: …" that has the answer alone, '
    "in as few words as you can."
)
CHOICE_INSTRUCTIONS = 'Reason first if that helps. End with a line "Answer: …" that has one of: '
PLACEHOLDER_INPUT = "Put a real input here. Answer: "  # With a choice, demo:echo can vote on it.
MOODS = ("positive", "negative", "neutral")
MOOD_EXAMPLE = "The staff were friendly, and the room was great."

Language = Literal["python", "yaml"]
BranchWiring = Literal["parallel", "sequence", "route", "items"]


@dataclass(frozen=True, kw_only=True)
class Template:
    """A project template, as the `template.yaml` in its folder describes it."""

    name: str
    position: int
    """The sort order in lists of templates. The first is the default."""
    summary: str
    """What the template does. It is also a project's default description."""
    example: str
    shape: Sequence[str]
    language: Language
    grows: BranchWiring
    """How a new branch is wired in."""
    nodes: Sequence[str]
    """The names of the template's nodes and groups, apart from its branches."""
    branches: Sequence[str]
    min_branches: int = 1
    max_branches: int = 32
    needs_model: bool = False
    """Whether the template's own nodes call a model, even if no branch does."""
    takes_merge: bool = False
    """Whether `--merge` applies to the template."""

    @classmethod
    def load(cls, path: Path) -> Self:
        fields = yaml.safe_load(path.read_bytes())
        return cls(name=path.parent.name, shape=fields.pop("shape").splitlines(), **fields)


@dataclass(frozen=True)
class Writer:
    """The defaults for a merge's own agent or model."""

    instructions: str
    demo: str


@dataclass(frozen=True)
class Merge:
    """A kind of merge. Its code and tests are in `templates/_shared/merges/`."""

    name: str
    summary: str
    join: str = "require=1"
    """The arguments of the merge node's `Join`, as code."""
    branches: tuple[str, ...] = ()
    """Default branch names that replace the template's."""
    votes: bool = False
    has_arbiter: bool = False
    """Whether the last branch is a standby that decides when the others differ."""
    writer: Writer | None = None
    """Set if one more agent or model, outside the branches, writes or picks the answer."""


TEMPLATES = {
    template.name: template
    for template in sorted(
        map(Template.load, TEMPLATE_ROOT.glob("*/template.yaml")), key=lambda t: t.position
    )
}
DEFAULT_TEMPLATE = next(iter(TEMPLATES))


_VOTE_JOIN = "require=1, until=config.VOTE.decided"

MERGES = {
    merge.name: merge
    for merge in (
        Merge("collect", "Lists every answer by source. For agents that do different jobs."),
        Merge(
            "vote",
            "Gives the commonest answer. For short answers from branches that are about as good.",
            _VOTE_JOIN,
            ("agent_a", "agent_b", "agent_c"),
            votes=True,
        ),
        Merge(
            "cascade",
            "Asks the last branch only if the others differ. For cheap models and a costly one.",
            _VOTE_JOIN,
            ("agent_a", "agent_b", "arbiter"),
            votes=True,
            has_arbiter=True,
        ),
        Merge("first", "Gives the first answer. For speed, or as a fallback.", "first=1"),
        Merge(
            "synthesize",
            "Has one more agent or model write one answer from all. For long answers.",
            writer=Writer(
                "Several answers follow the question. "
                "Write one answer from them, and settle conflicts.",
                "demo:summary",
            ),
        ),
        Merge(
            "best",
            "Has a judge pick one of the answers. For free text, where a vote cannot work.",
            writer=Writer(
                "You judge answers: first whether they are right, then whether they are clear.",
                "demo:judge",
            ),
        ),
    )
}
DEFAULT_MERGE = "collect"


def choose(kind: str, word: str, known: Collection[str]) -> str:
    """Return the known word that was typed, in any case. Raises UsageError with a suggestion."""
    if (typed := word.strip().lower()) in known:
        return typed
    hint = did_you_mean(typed, known) or f"choose from {', '.join(known)}"
    raise UsageError(f'there is no {kind} "{word}"', hint=hint)


def built_in_template(word: str) -> str | None:
    """Return the name of the template that was typed, if any. The prefix `flow-` is optional."""
    typed = word.strip().lower()
    return next((name for name in (typed, f"flow-{typed}") if name in TEMPLATES), None)


def names_a_project(template: str | None) -> bool:
    """Return whether `--template` is meant as a folder or a URL, and not as a built-in name."""
    if not template or built_in_template(template):
        return False
    return bool(re.search(r"[/\\:@]|^[.~]", template)) or os.path.isdir(template)  # noqa: PTH112


def choose_template(word: str) -> str:
    """Return the name of the built-in template that was typed, or raise UsageError."""
    return built_in_template(word) or choose("template", word, TEMPLATES)


def template_like(language: Language, grows: BranchWiring, own: Template | None = None) -> Template:
    """Return a template with this language and shape: `own` if it matches, else the first."""
    matching = [t for t in TEMPLATES.values() if (t.language, t.grows) == (language, grows)]
    return own if own and own in matching else matching[0]
