"""The templates, each as the `template.yaml` in its folder describes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import yaml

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
