"""What there is to choose from, and reading a choice as it was typed.

The templates, each as the `template.yaml` in its folder describes it.

The merges that a new project can have. Each has its text in `templates/_shared/merges/`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import yaml

from fanflow.errors import UsageError, did_you_mean

PACKAGE_ROOT = Path(__file__).parents[1]
# A wheel has them inside the package, and an editable install leaves them in the checkout.
TEMPLATE_ROOT = (
    PACKAGE_ROOT if (PACKAGE_ROOT / "templates").is_dir() else PACKAGE_ROOT.parents[1]
) / "templates"

Language = Literal["python", "yaml"]
Growth = Literal["parallel", "sequence", "route", "items"]


@dataclass(frozen=True, kw_only=True)
class Template:
    name: str
    position: int
    """In lists. The first is the default."""
    summary: str
    """Also a project's description, until it is given its own."""
    example: str
    shape: Sequence[str]
    language: Language
    grows: Growth
    """How a new branch is wired in."""
    nodes: Sequence[str]
    """The nodes and groups that it has besides its branches."""
    branches: Sequence[str]
    fewest: int = 2
    most: int = 32
    needs_model: bool = False
    """Whether its own nodes ask a model, whoever answers for the branches."""
    takes_merge: bool = False
    """Whether `--merge` applies to it."""


def _read(path: Path) -> Template:
    fields = yaml.safe_load(path.read_bytes())
    return Template(name=path.parent.name, shape=fields.pop("shape").splitlines(), **fields)


TEMPLATES = {
    template.name: template
    for template in sorted(
        map(_read, TEMPLATE_ROOT.glob("*/template.yaml")), key=lambda t: t.position
    )
}
DEFAULT_TEMPLATE = next(iter(TEMPLATES))


def template_like(language: Language, grows: Growth, own: Template | None = None) -> Template:
    """A project's own if that fits, or else the first that does."""
    fitting = [t for t in TEMPLATES.values() if (t.language, t.grows) == (language, grows)]
    return own if own and own in fitting else fitting[0]


@dataclass(frozen=True)
class Merge:
    name: str
    suits: str
    join: str = "require=1"
    """The arguments of its Join."""
    branches: tuple[str, ...] = ()
    """In place of the template's own."""
    votes: bool = False
    has_arbiter: bool = False
    """Its last branch, which is a standby."""
    has_writer: bool = False
    """One more agent or model, which is no branch."""


_VOTED = "require=1, until=config.VOTE.decided"

MERGES = {
    merge.name: merge
    for merge in (
        Merge("collect", "Lists every answer by source. For agents that do different jobs."),
        Merge(
            "vote",
            "Gives the commonest answer. For short answers from branches that are about as good.",
            _VOTED,
            ("agent_a", "agent_b", "agent_c"),
            votes=True,
        ),
        Merge(
            "cascade",
            "Asks the last branch only if the others differ. For cheap models and a dear one.",
            _VOTED,
            ("agent_a", "agent_b", "arbiter"),
            votes=True,
            has_arbiter=True,
        ),
        Merge("first", "Gives the first answer. For speed, or as a fallback.", "first=1"),
        Merge(
            "synthesize",
            "Has one more agent or model write one answer from all. For long answers.",
            has_writer=True,
        ),
    )
}
DEFAULT_MERGE = "collect"

SHORT_ANSWER = "Reply with the answer alone, in as few words as you can, with no explanation."
WRITE_ONE = "Several answers follow the question. Write one answer from them, and settle conflicts."
MOOD_EXAMPLE = "The staff were friendly, and the room was great."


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
