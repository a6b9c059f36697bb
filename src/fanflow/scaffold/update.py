"""Planning `flow update`: a three-way merge of each file with its old and its new rendering.

If the project's template is another project, both renderings have that project's edits in them.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from fanflow.project import RECORD
from fanflow.scaffold.answers import Answers, random_id
from fanflow.scaffold.branch.draft import Draft
from fanflow.scaffold.changes import Change, Snapshot, read
from fanflow.scaffold.dependency import (
    VENDOR,
    Dependency,
    local_path_in,
    plan_dependency,
    relative_path_in,
    requirement_in,
    this_copy,
    with_extras_of,
)
from fanflow.scaffold.pyproject import PYPROJECT, source_in
from fanflow.scaffold.record import Record, read_record
from fanflow.scaffold.render import render
from fanflow.scaffold.template_merge import OWNERS_OWN, merge_template
from fanflow.scaffold.template_project.upstream import Upstream
from fanflow.scaffold.three_way.files import Contents, Merged
from fanflow.scaffold.three_way.pieces import Text
from fanflow.scaffold.three_way.sides import Rules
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

Outcome = Literal["added", "updated", "removed", "conflict"]


@dataclass
class UpdatePlan:
    """The changes that an update would make, the outcome for each file, and any warnings."""

    changes: list[Change] = field(default_factory=list)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    has_unreviewed_code: bool = False
    """Whether it brings in commits of a template project, which nobody here has reviewed yet."""

    def add(self, change: Change, outcome: Outcome) -> None:
        self.changes.append(change)
        self.outcomes[change.path] = outcome

    @property
    def outdates_lock(self) -> bool:
        return any(path == PYPROJECT or path.endswith(".whl") for path in self.outcomes)


def plan_update(root: Path, typed_spec: str | None, template: str | None = None) -> UpdatePlan:
    """Plan a project's update. With no `--runtime-spec`, it moves to the running fanflow."""
    old, files = read_record(root), Snapshot(root)
    old_spec = old.answers.runtime_spec
    is_typed = typed_spec is not None
    moved = plan_dependency(typed_spec, root) if is_typed else _move_to_this_copy(old_spec, root)
    current_spec = requirement_in(files.read(PYPROJECT) or b"") or old_spec
    _check_versions(root, current_spec, moved, is_typed=is_typed)
    spec = with_extras_of(old_spec, moved.spec if moved else old_spec)
    upstream = Upstream.fetch(root, old, template)
    # Without the prefix of a new project's id, the flow keeps the tasks stored under its name.
    card_id = old.answers.card_id or random_id()
    answers = replace(
        upstream.answers, runtime_spec=spec, member=member_path_of(root), card_id=card_id
    )
    new = Record(answers, render(answers), this_version(), upstream.source)
    base, theirs, template_warnings = upstream.renderings(new)
    used = {*_imports_of_own_files(Draft.load(files, answers.package), base)}
    rules = Rules(yours_win=OWNERS_OWN, used_elsewhere=used, marks_conflicts=True)
    moves_to = moved.spec if moved else None
    merged, warnings = merge_template(files, base, theirs, rules, moves_to=moves_to)
    after = files.after(merged.changes)
    plan = UpdatePlan(has_unreviewed_code=upstream.has_changed)
    plan.warnings += member_warnings(root, answers.package, relative_path_in(spec))
    plan.warnings += [*template_warnings, *warnings, *_what_was_kept(merged)]
    plan.warnings += () if old.answers.card_id else _missing_id(after, answers)
    for each in merged.changes:
        change = replace(each, is_executable=not each.before and upstream.is_executable(each.path))
        plan.add(change, _outcome_of(each))
    plan.outcomes |= dict.fromkeys((each.path for each in merged.conflicts), "conflict")
    if moved and moved.wheel:
        plan.add(moved.wheel, _outcome_of(moved.wheel))
    if stale := _stale_wheel(root, old_spec, spec, after.read(PYPROJECT) or b""):
        plan.add(stale, "removed")
    if new != old:
        plan.changes.append(new.as_change(files.read(RECORD)))
    return plan


def _imports_of_own_files(draft: Draft, generated: Contents) -> Iterator[tuple[str, str]]:
    """Yield the last name of the module, and the name, of each import in the owner's own files."""
    paths = {at.rpartition(":")[0] for at in draft.mentions(r"^\s*from .* import ")}
    for path in paths - generated.keys():
        with suppress(SyntaxError, ValueError, RecursionError):
            for node in ast.walk(Text(draft.searchable_text(path)).tree):
                if isinstance(node, ast.ImportFrom) and node.module:
                    yield from ((node.module.rpartition(".")[2], each.name) for each in node.names)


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


def _outcome_of(change: Change) -> Outcome:
    return "added" if change.before is None else "removed" if change.after is None else "updated"


def _what_was_kept(merged: Merged) -> Iterator[str]:
    for place in merged.kept:
        if not place.name:
            yield f"the template no longer has {place.path}; it stays, as you edited it"
        elif not place.path.endswith("/agent_card.py"):
            yield f"the template has changed `{place.name}` in {place.path}; yours stays"


def _missing_id(after: Snapshot, answers: Answers) -> Iterator[str]:
    if not re.search(rb"\bid\s*=", after.read(f"{answers.package}/agent_card.py") or b""):
        yield f'unless the flow\'s Card has an id, add id="{answers.card_id}" by hand'
