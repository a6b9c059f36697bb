"""Merging one rendering of a project into files that came from another, with their fanflow.

The dependency on fanflow is moved before the merge. It lies where owners edit, and `uv add` may
have put its source elsewhere in the file, so it would otherwise conflict.
"""

from collections.abc import Callable
from contextlib import suppress

from fanflow.scaffold.changes import CannotEdit, Change, Snapshot, encode_like
from fanflow.scaffold.dependency import (
    eval_requirement,
    has_eval_extra,
    relative_path_in,
    requirement_in,
    with_eval_extra,
    with_requirement,
)
from fanflow.scaffold.pyproject import PYPROJECT, source_in, with_source
from fanflow.scaffold.three_way.files import Contents, Merged, merge_files
from fanflow.scaffold.three_way.sides import Rules

# An edited test describes its owner's flow, and an edited card says what that flow is for.
OWNERS_OWN = ("test_*", "CARD", "skills", "id")


def merge_template(
    files: Snapshot, base: Contents, theirs: Contents, rules: Rules, *, moves_to: str | None
) -> tuple[Merged, list[str]]:
    """Return the merge, and warnings. `moves_to` is the new requirement on fanflow, if any."""
    warnings: list[str] = []
    yours, old, new = files.read(PYPROJECT), base.get(PYPROJECT), theirs.get(PYPROJECT)
    moved = []
    if yours and old and new and yours != encode_like(yours, old.decode("utf-8-sig")):
        moved = [Change(PYPROJECT, yours, _with_new_dependency(yours, old, moves_to, warnings))]
        if spec := requirement_in(new):
            base, theirs = ({**e, PYPROJECT: _aligned(e[PYPROJECT], spec)} for e in (base, theirs))
    merged = merge_files(files.after(moved).read, base, theirs, rules)
    merged.changes = Snapshot(None, [*moved, *merged.changes]).changes
    return merged, warnings


def _with_new_dependency(
    yours: bytes, base: bytes, moved: str | None, warnings: list[str]
) -> bytes:
    """Return the user's pyproject.toml with fanflow's new source and the `eval` extra."""
    current, source = requirement_in(yours), source_in(yours)
    old_spec = requirement_in(base) or ""
    spec = moved or current or old_spec
    path = relative_path_in(spec)
    has_our_source = source is not None and source == relative_path_in(old_spec)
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
    if not (has_eval_extra(base) or has_eval_extra(yours)):
        step = f'add "{eval_requirement(spec)}" to the dev group'
        yours = attempt(lambda: with_eval_extra(yours, spec), step)
    return yours


def _aligned(rendered: bytes, spec: str) -> bytes:
    """Give a rendering of pyproject.toml the new dependency, so that the merge sees no change."""
    return with_source(with_eval_extra(with_requirement(rendered, spec), spec), None)
