"""Planning an update: a three-way merge of each file with the old and the new rendering."""

from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from fanflow.project import RECORD
from fanflow.scaffold import git
from fanflow.scaffold.changes import Change, read, saved_like
from fanflow.scaffold.record import Record, read_record
from fanflow.scaffold.render import render
from fanflow.scaffold.requirement import (
    has_requirement,
    local_path_in,
    relative_path_in,
    this_copy,
    with_extras_of,
    with_requirement,
)
from fanflow.scaffold.uv import doubts_about_member, member_path_of
from fanflow.scaffold.uv_source import source_in, with_source, without_own_table
from fanflow.scaffold.vendor import VENDOR, Dependency, plan_dependency

PYPROJECT = "pyproject.toml"

Outcome = Literal["added", "updated", "removed", "conflict"]
Merged = tuple[bytes, Outcome]


@dataclass
class UpdatePlan:
    changes: list[Change] = field(default_factory=list)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, change: Change, outcome: Outcome) -> None:
        self.changes.append(change)
        self.outcomes[change.path] = outcome

    @property
    def outdates_the_lock(self) -> bool:
        return any(path == PYPROJECT or path.endswith(".whl") for path in self.outcomes)


def plan_update(root: Path, typed_spec: str | None) -> UpdatePlan:
    """With no `--runtime-spec`, the project moves to the copy of fanflow that is running."""
    old, plan = read_record(root), UpdatePlan()
    was = old.answers.runtime_spec
    moved = (
        plan_dependency(typed_spec, root) if typed_spec is not None else _to_this_copy(was, root)
    )
    spec = with_extras_of(was, moved.spec if moved else was)
    answers = replace(old.answers, runtime_spec=spec, member=member_path_of(root))
    new = Record(answers, render(answers))
    plan.warnings += doubts_about_member(root, answers.package)
    for path in sorted({*old.files, *new.files}):
        after: bytes | None
        yours = read(root, path)
        base, theirs = (saved_like(yours, each.files.get(path)) for each in (old, new))
        if path == PYPROJECT and moved and yours and base and theirs:
            after, outcome = _merge_pyproject(yours, base, theirs, was, moved.spec, plan.warnings)
        else:
            after, outcome = _merge(path, yours, base, theirs)
        if after != yours:
            plan.add(Change(path, yours, after), outcome)
        elif after and theirs is None:
            plan.warnings.append(f"the template no longer has {path}; it stays, as you edited it")
    if moved and moved.wheel:
        plan.add(moved.wheel, "updated" if moved.wheel.before else "added")
    if stale := _stale_wheel(root, was, spec):
        plan.add(stale, "removed")
    if new != old:
        before = read(root, RECORD)
        plan.changes.append(Change(RECORD, before, saved_like(before, new.to_bytes().decode())))
    return plan


def _to_this_copy(was: str, root: Path) -> Dependency | None:
    """None if it cannot say where it came from, or came by the relative path that the user gave."""
    if not (spec := this_copy()):
        return None
    origin, way = local_path_in(spec), relative_path_in(was)
    is_users = way and not (PurePosixPath(way).parent.name == VENDOR and way.endswith(".whl"))
    if is_users and origin and origin.resolve() == (root / str(way)).resolve():
        return None
    return plan_dependency(None, root)


def _stale_wheel(root: Path, was: str, spec: str) -> Change | None:
    """Not one that a workspace shares, as its other members may still name it."""
    way = relative_path_in(was) or ""
    is_ours = way.startswith(f"{VENDOR}/fanflow-") and way.endswith(".whl") and way.count("/") == 1
    content = read(root, way) if is_ours and way != relative_path_in(spec) else None
    return None if content is None else Change(way, content, None)


def _merge_pyproject(
    yours: bytes, base: bytes, theirs: bytes, was: str, spec: str, warnings: list[str]
) -> Merged:
    """fanflow's lines are moved apart from the merge, or their neighbours would conflict."""
    base, theirs = (without_own_table(with_requirement(each, spec)) for each in (base, theirs))
    if not has_requirement(yours):
        warnings.append(f'in {PYPROJECT}, make the dependency "{spec}" by hand')
        return _merge_edits(PYPROJECT, yours, base, theirs)
    yours, path = with_requirement(yours, spec), relative_path_in(spec)
    had_our_source = source_in(yours) is not None and source_in(yours) == relative_path_in(was)
    if not (path or had_our_source):  # Then any source is the user's own.
        return _merge_edits(PYPROJECT, yours, base, theirs)
    merged, outcome = _merge_edits(PYPROJECT, without_own_table(yours), base, theirs)
    if outcome == "conflict":  # It is no TOML now, so the result cannot be checked.
        return with_source(merged, path), outcome
    return _with_checked_source(merged, path, warnings), outcome


def _with_checked_source(pyproject: bytes, path: str | None, warnings: list[str]) -> bytes:
    for candidate in (pyproject, with_source(pyproject, path)):
        if source_in(candidate) == path:
            return candidate
    step = f'make the path of fanflow "{path}"' if path else "remove fanflow"
    warnings.append(f"in tool.uv.sources of {PYPROJECT}, {step} by hand")
    return pyproject


def _merge(
    path: str, yours: bytes | None, base: bytes | None, theirs: bytes | None
) -> tuple[bytes | None, Outcome]:
    if yours is None:
        return (theirs if base is None else None), "added"  # What the user deleted stays deleted.
    if theirs is None:
        return (None if yours == base else yours), "removed"
    return _merge_edits(path, yours, base or b"", theirs)


def _merge_edits(path: str, yours: bytes, base: bytes, theirs: bytes) -> Merged:
    if theirs in (base, yours):
        return yours, "updated"
    merged, conflict = git.merge(path, yours=yours, base=base, theirs=theirs)
    if conflict and (appended := _appended(yours, base)):
        rest, conflict = git.merge(path, yours=yours[: -len(appended)], base=base, theirs=theirs)
        merged = merged if conflict else rest + appended
    return merged, "conflict" if conflict else "updated"


def _appended(yours: bytes, base: bytes) -> bytes:
    """What follows the template's last line, unless it is indented, and so goes on from that."""
    _, found, rest = yours.rpartition(b"\n" + b"".join(base.splitlines(keepends=True)[-1:]))
    return rest if base and found and not rest.lstrip(b"\r\n")[:1].isspace() else b""
