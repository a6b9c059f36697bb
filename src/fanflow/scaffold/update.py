"""Planning an update: a three-way merge of each file with the old and the new rendering."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from fanflow.scaffold import git
from fanflow.scaffold.changes import Change, read, saved_like
from fanflow.scaffold.record import RECORD, Record, read_record
from fanflow.scaffold.render import render
from fanflow.scaffold.requirement import has_requirement, with_extras_of, with_requirement

PYPROJECT = "pyproject.toml"

Outcome = Literal["added", "updated", "removed", "conflict"]


@dataclass
class UpdatePlan:
    changes: list[Change] = field(default_factory=list)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def plan_update(root: Path, runtime_spec: str | None) -> UpdatePlan:
    """With no `runtime_spec`, the project goes on getting fanflow from where it does now."""
    old = read_record(root)
    spec = old.answers.runtime_spec
    answers = replace(old.answers, runtime_spec=with_extras_of(spec, runtime_spec or spec))
    new = Record(answers, render(answers))
    plan = UpdatePlan()
    for path in sorted({*old.files, *new.files}):
        before = yours = read(root, path)
        base, theirs = (saved_like(before, each.files.get(path)) for each in (old, new))
        if path == PYPROJECT and runtime_spec and yours and base:
            # Moved ahead of the merge, or a dependency on the next line would make it conflict.
            yours, base = (with_requirement(each, runtime_spec) for each in (yours, base))
            if not has_requirement(yours):
                plan.warnings.append(f'in {path}, make the dependency "{runtime_spec}" by hand')
        after, outcome = _merge(path, yours, base, theirs)
        if after != before:
            plan.changes.append(Change(path, before, after))
            plan.outcomes[path] = outcome
        elif after and theirs is None:
            plan.warnings.append(f"the template no longer has {path}; it stays, as you edited it")
    if new != old:
        before = read(root, RECORD)
        plan.changes.append(Change(RECORD, before, saved_like(before, new.to_bytes().decode())))
    return plan


def _merge(
    path: str, yours: bytes | None, base: bytes | None, theirs: bytes | None
) -> tuple[bytes | None, Outcome]:
    if yours is None:
        return (theirs if base is None else None), "added"  # What the user deleted stays deleted.
    if theirs is None:
        return (None if yours == base else yours), "removed"
    if theirs in (base, yours):
        return yours, "updated"
    merged, conflict = git.merge(path, yours=yours, base=base or b"", theirs=theirs)
    return merged, "conflict" if conflict else "updated"
