"""Planning an update: a three-way merge of each file with the old and the new rendering."""

from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath
from typing import Literal

from fanflow.project import RECORD
from fanflow.scaffold import git
from fanflow.scaffold.answers import Answers, random_id
from fanflow.scaffold.changes import Change, read, saved_like
from fanflow.scaffold.dependency import (
    local_path_in,
    relative_path_in,
    requirement_in,
    source_in,
    this_copy,
    with_extras_of,
    with_requirement,
    with_source,
    without_own_table,
)
from fanflow.scaffold.record import Record, read_record
from fanflow.scaffold.render import fragments, render
from fanflow.scaffold.uv import (
    fanflow_paths_of_others,
    member_path_of,
    member_warnings,
    workspace_of,
)
from fanflow.scaffold.vendor import VENDOR, Dependency, plan_dependency
from fanflow.scaffold.versions import (
    check_fits_templates,
    check_no_downgrade,
    this_version,
    version_of,
)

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
    _check_versions(root, was, moved, is_typed=typed_spec is not None)
    # Without the prefix of a new project's id, the flow keeps the tasks stored under its name.
    card_id = old.answers.card_id or random_id()
    answers = replace(old.answers, runtime_spec=spec, member=member_path_of(root), card_id=card_id)
    new = Record(answers, render(answers), this_version())
    plan.warnings += member_warnings(root, answers)
    _merge_files(root, old, new, moved.spec if moved else None, plan)
    if moved and moved.wheel:
        plan.add(moved.wheel, "updated" if moved.wheel.before else "added")
    if stale := _stale_wheel(root, was, spec, plan):
        plan.add(stale, "removed")
    if new != old:
        before = read(root, RECORD)
        plan.changes.append(Change(RECORD, before, saved_like(before, new.to_bytes().decode())))
    return plan


def _merge_files(root: Path, old: Record, new: Record, spec: str | None, plan: UpdatePlan) -> None:
    """`spec` is the requirement that the project moves to, if it moves."""
    was, answers = old.answers.runtime_spec, new.answers
    for path in sorted({*old.files, *new.files}):
        after: bytes | None
        yours = read(root, path)
        base, theirs = (saved_like(yours, each.files.get(path)) for each in (old, new))
        if path == PYPROJECT and spec and yours and base and theirs:
            after, outcome = _merge_pyproject(yours, base, theirs, was, spec, plan.warnings)
        elif path == f"{answers.package}/agent_card.py" and base and not old.answers.card_id:
            yours_with_id, base = _with_ids(path, yours, base, answers, plan.warnings)
            after, outcome = _merge(path, yours_with_id, base, theirs)
        else:
            after, outcome = _merge(path, yours, base, theirs)
        if after != yours:
            plan.add(Change(path, yours, after), outcome)
        elif after and theirs is None:
            plan.warnings.append(f"the template no longer has {path}; it stays, as you edited it")


def _to_this_copy(was: str, root: Path) -> Dependency | None:
    """None if it cannot say where it came from, or came by the relative path that the user gave."""
    if not (spec := this_copy()):
        return None
    origin, way = local_path_in(spec), relative_path_in(was)
    is_users = way and not (PurePosixPath(way).parent.name == VENDOR and way.endswith(".whl"))
    if is_users and origin and origin.resolve() == (root / str(way)).resolve():
        return None
    return plan_dependency(None, root)


def _check_versions(root: Path, was: str, moved: Dependency | None, *, is_typed: bool) -> None:
    pyproject = read(root, PYPROJECT) or b""
    current = requirement_in(pyproject) or was
    check_fits_templates(moved.spec if moved else current, root)
    if moved:
        planned = version_of(moved.spec, root) if is_typed else this_version()
        check_no_downgrade(version_of(current, root), planned)


def _stale_wheel(root: Path, was: str, spec: str, plan: UpdatePlan) -> Change | None:
    """Remove the wheel that the project had, unless it or its workspace still depends on that."""
    way = relative_path_in(was)
    if not way or way == relative_path_in(spec):
        return None
    wheel = (root / way).resolve()
    vendors = [(each / VENDOR).resolve() for each in (root, workspace_of(root))]
    if not (wheel.parent in vendors and wheel.match("fanflow-*.whl")):
        return None
    planned = (each.after for each in plan.changes if each.path == PYPROJECT)
    is_named = way == source_in(next(planned, read(root, PYPROJECT)) or b"")
    if is_named or wheel in fanflow_paths_of_others(root).values():
        return None
    return Change(way, content, None) if (content := read(root, way)) else None


def _with_ids(
    path: str, yours: bytes | None, base: bytes, answers: Answers, warnings: list[str]
) -> tuple[bytes | None, bytes]:
    """The card's id is added apart from the merge, or an edit next to it would conflict."""
    from fanflow.scaffold.branch.draft import Unsure
    from fanflow.scaffold.card import with_id  # libcst, which --help must not pay for.

    lines = fragments(answers, "card").id_lines()
    try:
        yours = with_id(path, yours or b"", lines)
    except Unsure:
        warnings.append(f'unless the flow\'s Card has an id, add id="{answers.card_id}" by hand')
    return yours, with_id(path, base, lines)


def _merge_pyproject(
    yours: bytes, base: bytes, theirs: bytes, was: str, spec: str, warnings: list[str]
) -> Merged:
    """fanflow's lines are moved apart from the merge, or their neighbours would conflict."""
    base, theirs = (without_own_table(with_requirement(each, spec)) for each in (base, theirs))
    yours, path = with_requirement(yours, spec), relative_path_in(spec)
    had_our_source = source_in(yours) is not None and source_in(yours) == relative_path_in(was)
    if not (requirement_in(yours) or (path and had_our_source)):
        warnings.append(f'in {PYPROJECT}, make the dependency "{spec}" by hand')
        return _merge_edits(PYPROJECT, yours, base, theirs)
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
    if path.endswith(".py"):
        yours, base = _with_reworded_comments(yours, base, theirs)
    merged, conflict = git.merge(path, yours=yours, base=base, theirs=theirs)
    if conflict and (appended := _appended(yours, base)):
        rest, conflict = git.merge(path, yours=yours[: -len(appended)], base=base, theirs=theirs)
        merged = merged if conflict else rest + appended
    if conflict and path.endswith((".gitignore", ".dockerignore")):
        merged, conflict = git.merge(path, yours=yours, base=base, theirs=theirs, keep_both=True)
    return merged, "conflict" if conflict else "updated"


def _with_reworded_comments(yours: bytes, base: bytes, theirs: bytes) -> tuple[bytes, bytes]:
    """Reword comments apart from the merge: ours mark the very places that users edit."""
    old, new = base.splitlines(keepends=True), theirs.splitlines(keepends=True)
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(a=old, b=new).get_opcodes():
        before, after = old[old_start:old_end], new[new_start:new_end]
        if kind == "replace" and all(line.lstrip().startswith(b"#") for line in before + after):
            wordings = b"".join([b"\n", *before]), b"".join([b"\n", *after])
            yours, base = yours.replace(*wordings), base.replace(*wordings)
    return yours, base


def _appended(yours: bytes, base: bytes) -> bytes:
    """What follows the template's last line, unless it is indented, and so goes on from that."""
    _, found, rest = yours.rpartition(b"\n" + b"".join(base.splitlines(keepends=True)[-1:]))
    return rest if base and found and not rest.lstrip(b"\r\n")[:1].isspace() else b""
