"""Planning `flow update`: a three-way merge of each file with its old and its new rendering.

As in git, `yours` is the user's file, `base` the old rendering and `theirs` the new one. A change
that lands where users edit, such as the dependency or the card's id, is made in `yours` and `base`
before the merge, so that it cannot conflict.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath
from typing import Literal

from fanflow.project import RECORD
from fanflow.scaffold import git
from fanflow.scaffold.answers import Answers, random_id
from fanflow.scaffold.changes import CannotEdit, Change, encode_like, read
from fanflow.scaffold.dependency import (
    VENDOR,
    Dependency,
    eval_requirement,
    has_eval_extra,
    local_path_in,
    plan_dependency,
    relative_path_in,
    requirement_in,
    this_copy,
    with_eval_extra,
    with_extras_of,
    with_requirement,
)
from fanflow.scaffold.pyproject import PYPROJECT, source_in, with_source
from fanflow.scaffold.record import Record, read_record
from fanflow.scaffold.render import fragments, render
from fanflow.scaffold.uv import (
    fanflow_paths_of_others,
    member_path_of,
    member_warnings,
    workspace_of,
)
from fanflow.scaffold.versions import (
    check_no_downgrade,
    check_supports_templates,
    this_version,
    version_of,
)

_COMMENT_OR_DOCSTRING = re.compile(rb'^\s*(#.*|""".*""")\s*$|  # .*')

Outcome = Literal["added", "updated", "removed", "conflict"]


@dataclass
class UpdatePlan:
    """The changes that an update would make, the outcome for each file, and any warnings."""

    changes: list[Change] = field(default_factory=list)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, change: Change, outcome: Outcome) -> None:
        self.changes.append(change)
        self.outcomes[change.path] = outcome

    @property
    def outdates_lock(self) -> bool:
        return any(path == PYPROJECT or path.endswith(".whl") for path in self.outcomes)


def plan_update(root: Path, typed_spec: str | None) -> UpdatePlan:
    """Plan a project's update. With no `--runtime-spec`, it moves to the running fanflow."""
    old, plan = read_record(root), UpdatePlan()
    old_spec = old.answers.runtime_spec
    is_typed = typed_spec is not None
    moved = plan_dependency(typed_spec, root) if is_typed else _move_to_this_copy(old_spec, root)
    pyproject = read(root, PYPROJECT) or b""
    _check_versions(root, requirement_in(pyproject) or old_spec, moved, is_typed=is_typed)
    spec = with_extras_of(old_spec, moved.spec if moved else old_spec)
    # Without the prefix of a new project's id, the flow keeps the tasks stored under its name.
    card_id = old.answers.card_id or random_id()
    answers = replace(old.answers, runtime_spec=spec, member=member_path_of(root), card_id=card_id)
    new = Record(answers, render(answers), this_version())
    plan.warnings += member_warnings(root, answers.package, relative_path_in(spec))
    pyproject = pyproject and _with_new_dependency(pyproject, old, moved, plan.warnings)
    _merge_files(root, old, new, pyproject, plan)
    if moved and moved.wheel:
        plan.add(moved.wheel, "updated" if moved.wheel.before else "added")
    if stale := _stale_wheel(root, old_spec, spec, pyproject):
        plan.add(stale, "removed")
    if new != old:
        before = read(root, RECORD)
        plan.changes.append(Change(RECORD, before, encode_like(before, new.to_bytes().decode())))
    return plan


def _move_to_this_copy(old_spec: str, root: Path) -> Dependency | None:
    """Plan a dependency on the running copy, or return None to leave the dependency as it is.

    It is left if the copy's origin is unknown, or is the relative path that the user gave.
    """
    if not (spec := this_copy()):
        return None
    origin, path = local_path_in(spec), relative_path_in(old_spec)
    is_users = path and not (PurePosixPath(path).parent.name == VENDOR and path.endswith(".whl"))
    if is_users and origin and origin.resolve() == (root / str(path)).resolve():
        return None
    return plan_dependency(None, root)


def _check_versions(root: Path, current: str, moved: Dependency | None, *, is_typed: bool) -> None:
    check_supports_templates(moved.spec if moved else current, root)
    if moved:
        planned = version_of(moved.spec, root) if is_typed else this_version()
        check_no_downgrade(version_of(current, root), planned)


def _with_new_dependency(
    yours: bytes, old: Record, moved: Dependency | None, warnings: list[str]
) -> bytes:
    """Return the user's pyproject.toml with fanflow's new source and the `eval` extra."""
    current, source = requirement_in(yours), source_in(yours)
    spec = moved.spec if moved else current or old.answers.runtime_spec
    path = relative_path_in(spec)
    has_our_source = source is not None and source == relative_path_in(old.answers.runtime_spec)
    # A bare name gets fanflow from a source that the user chose, unless that is still our path.
    may_edit = current or (path and has_our_source)

    def attempt(edit: Callable[[], bytes], manual_step: str) -> bytes:
        if may_edit:
            with suppress(CannotEdit):
                return edit()
        warnings.append(f"in {PYPROJECT}, {manual_step} by hand")
        return yours

    if moved or current:
        yours = attempt(lambda: with_requirement(yours, spec), f'make the dependency "{spec}"')
    if moved and (path or has_our_source):
        step = f'make the path of fanflow "{path}"' if path else "remove fanflow"
        yours = attempt(lambda: with_source(yours, path), f"under tool.uv.sources, {step}")
    # The extra is added only once, so that it stays out if the user removes it.
    if not (has_eval_extra(old.files.get(PYPROJECT, "").encode()) or has_eval_extra(yours)):
        step = f'add "{eval_requirement(spec)}" to the dev group'
        yours = attempt(lambda: with_eval_extra(yours, spec), step)
    return yours


def _stale_wheel(root: Path, old_spec: str, spec: str, pyproject: bytes) -> Change | None:
    """Plan the removal of the old vendored wheel, unless a project still depends on it."""
    path = relative_path_in(old_spec)
    if not path or path in (relative_path_in(spec), source_in(pyproject)):
        return None
    wheel = (root / path).resolve()
    vendors = [(each / VENDOR).resolve() for each in (root, workspace_of(root))]
    is_vendored = wheel.parent in vendors and wheel.match("fanflow-*.whl")
    if not is_vendored or wheel in fanflow_paths_of_others(root).values():
        return None
    return Change(path, content, None) if (content := read(root, path)) else None


def _merge_files(root: Path, old: Record, new: Record, pyproject: bytes, plan: UpdatePlan) -> None:
    """Add each file's merge to the plan. `pyproject` is the user's, with the new dependency."""
    answers = new.answers
    for path in sorted({*old.files, *new.files}):
        yours = before = read(root, path)
        base, theirs = (encode_like(yours, each.files.get(path)) for each in (old, new))
        if path == PYPROJECT and yours and base and theirs and yours != base:
            yours = pyproject
            base, theirs = (_aligned(each, answers.runtime_spec) for each in (base, theirs))
        elif path == f"{answers.package}/agent_card.py" and base and not old.answers.card_id:
            yours, base = _with_ids(path, yours, base, answers, plan.warnings)
        after, outcome = _merge(path, yours, base, theirs)
        if after != before:
            plan.add(Change(path, before, after), outcome)
        elif after and theirs is None:
            plan.warnings.append(f"the template no longer has {path}; it stays, as you edited it")


def _aligned(rendered: bytes, spec: str) -> bytes:
    """Give a rendering of pyproject.toml the new dependency, so that the merge sees no change.

    The source is removed, because `uv add` may have put that table elsewhere in the user's file.
    """
    return with_source(with_eval_extra(with_requirement(rendered, spec), spec), None)


def _with_ids(
    path: str, yours: bytes | None, base: bytes, answers: Answers, warnings: list[str]
) -> tuple[bytes | None, bytes]:
    """Add the card's id to the user's agent_card.py and to its old rendering."""
    from fanflow.scaffold.card import with_id  # It imports libcst, which would slow --help.

    lines = fragments(answers, "card").id_lines()
    try:
        yours = with_id(path, yours or b"", lines)
    except CannotEdit:
        warnings.append(f'unless the flow\'s Card has an id, add id="{answers.card_id}" by hand')
    return yours, with_id(path, base, lines)


def _merge(
    path: str, yours: bytes | None, base: bytes | None, theirs: bytes | None
) -> tuple[bytes | None, Outcome]:
    """Merge the three versions of a file. None stands for a version that has no such file."""
    if yours is None:
        return (theirs if base is None else None), "added"  # What the user deleted stays deleted.
    if theirs is None:
        return (None if yours == base else yours), "removed"
    return _merge_edits(path, yours, base or b"", theirs)


def _merge_edits(path: str, yours: bytes, base: bytes, theirs: bytes) -> tuple[bytes, Outcome]:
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
    """Apply the template's changes to comments and one-line docstrings to `yours` and `base`."""
    old, new = base.splitlines(keepends=True), theirs.splitlines(keepends=True)
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(a=old, b=new).get_opcodes():
        before, after = old[old_start:old_end], new[new_start:new_end]
        are_commented = all(map(_COMMENT_OR_DOCSTRING.search, before))
        if kind == "replace" and are_commented and _code_in(before) == _code_in(after):
            wordings = b"".join([b"\n", *before]), b"".join([b"\n", *after])
            yours, base = yours.replace(*wordings), base.replace(*wordings)
    return yours, base


def _code_in(lines: list[bytes]) -> list[bytes]:
    return [code for line in lines if (code := _COMMENT_OR_DOCSTRING.sub(b"", line).rstrip())]


def _appended(yours: bytes, base: bytes) -> bytes:
    """Return what the user added after the template's last line, unless it continues a block."""
    _, found, rest = yours.rpartition(b"\n" + b"".join(base.splitlines(keepends=True)[-1:]))
    return rest if base and found and not rest.lstrip(b"\r\n")[:1].isspace() else b""
