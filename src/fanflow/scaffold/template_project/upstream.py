"""What `flow update` takes from a project's template project: its later answers and edits."""

from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Self

from fanflow.errors import UsageError
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.catalog import choose_template, names_a_project
from fanflow.scaffold.record import Record, Source
from fanflow.scaffold.render import encoded
from fanflow.scaffold.template_project.edits import TemplateProject
from fanflow.scaffold.template_project.source import Location
from fanflow.scaffold.three_way.files import Contents
from fanflow.scaffold.three_way.sides import Sides, merged_order

# The fields of each group depend on each other, so they are taken from one side.
_MERGE = ("merge", "merge_with", "choices", "arbiter", "agree", "asks_for_mark")
_DEFAULT_MODEL = ("runtime_source", "provider", "model", "base_url", "key_env")


@dataclass(frozen=True)
class Upstream:
    """A project's template project, as it was last merged in and as it is now.

    Both are None for a project from a built-in template, and `old` if its commit is not known.
    """

    project: Record
    old: TemplateProject | None = None
    new: TemplateProject | None = None
    source: Source | None = None

    @classmethod
    def fetch(cls, root: Path, project: Record, typed: str | None) -> Self:
        """Read the recorded template project, or the one that `--template` names in its place."""
        source, kind = project.source, project.answers.template
        if typed and names_a_project(typed):
            location = Location.parse(typed)
        elif source and not typed:
            location = replace(Location.parse(source.location, start=root), ref=source.ref)
        else:
            _check_kind(choose_template(typed or kind), kind)
            return cls(project)
        hint = "nothing was changed. If it has moved, give its new place with --template; "
        with location.opened(f"{hint}to go on without it, give --template {kind}") as repository:
            new, old = repository.latest(), repository.at(source.commit) if source else None
        _check_kind(new.record.answers.template, kind)
        if old and replace(old, commit=new.commit) == new:
            new = old  # In a repository that holds more than the template, other files changed.
        return cls(project, old, new, location.as_source(new.commit, root))

    @property
    def has_changed(self) -> bool:
        return self.new != self.old

    @property
    def answers(self) -> Answers:
        """The project's answers, with the changes that the template project has made to its own."""
        if not (self.old and self.new and self.has_changed):
            return self.project.answers
        records = Sides(self.project, self.old.record, self.new.record)
        return _merged_answers(records.map(lambda each: each.answers))

    def renderings(self, updated: Record) -> tuple[Contents, Contents, list[str]]:
        """Return the project's old and new rendering with the template's edits, and warnings."""
        base: Contents = encoded(self.project.files)
        if not self.new:
            return base, encoded(updated.files), []
        theirs, merged = self.new.applied_to(updated, keeps_edited=False)
        known, warnings = set(), [*self.new.warnings] if self.has_changed else []
        if self.old:
            base, earlier = self.old.applied_to(self.project, keeps_edited=False)
            known = {(each.path, each.name) for each in earlier.conflicts}
        elif self.project.source:
            warnings.append(
                "the template no longer has the commit that this project last took, "
                "so its edits are merged in as if all were new"
            )
        warnings += (
            f"the template's edit at {each.at} conflicts with this fanflow or with the project's "
            "own merge or branches: check that place"
            for each in merged.code_conflicts
            if (each.path, each.name) not in known
        )
        return base, theirs, warnings

    def is_executable(self, path: str) -> bool:
        return bool(self.new and self.new.is_executable(path, self.project))


def _check_kind(given: str, own: str) -> None:
    if given != own:
        hint = "an update cannot change that: create a new project with `flow new`"
        raise UsageError(f"the project is from {own}, and that template is {given}", hint=hint)


def _merged_answers(sides: Sides[Answers]) -> Answers:
    """Merge answers three ways. Where both sides changed one, the project's stands."""
    named = sides.map(lambda each: {branch.name: branch for branch in each.branches})
    merged = (Sides(*(side.get(n) for side in named)).merged for n in merged_order(named.map(iter)))
    branches = {each.name: each for each in merged if each} or named.yours
    merges = sides.map(attrgetter(*_MERGE, "arbiter_name"))
    has_arbiter = sides.theirs.arbiter_name in (None, sides.theirs.arbiter, *branches)
    owner = sides.theirs if merges.yours == merges.base and has_arbiter else sides.yours
    fields = {name: getattr(owner, name) for name in _MERGE}
    fields |= zip(_DEFAULT_MODEL, sides.map(attrgetter(*_DEFAULT_MODEL)).merged, strict=True)
    answers = replace(sides.yours, description=sides.map(lambda e: e.description).merged, **fields)
    instructions = sides.map(lambda each: each.instructions or None).merged
    is_shared = owner.merge_kind.votes and owner.instructions is not None
    arbiters = {each.arbiter_name for each in sides}
    standbys = [n for n, each in branches.items() if each.standby and n not in arbiters]
    answers = answers.with_branches(branches.values()).with_roles(standbys, owner.arbiter_name)
    answers = replace(answers, arbiter=owner.arbiter)
    return answers.with_instructions(instructions or ("" if is_shared else None))
