"""`flow update`: merge a newer fanflow's templates into a project."""

from pathlib import Path
from typing import Annotated

import typer

from fanflow.cli.console import out, show_diff, warn
from fanflow.cli.review import DryRun
from fanflow.errors import FlowError
from fanflow.project import find_project
from fanflow.scaffold import git, uv
from fanflow.scaffold.changes import apply
from fanflow.scaffold.pyproject import PYPROJECT
from fanflow.scaffold.three_way.files import NEW_SUFFIX
from fanflow.scaffold.update import UpdatePlan, plan_update


def update(
    template: Annotated[
        str | None,
        typer.Option(
            metavar="PATH|GIT_URL",
            help="The project to take changes from, with an optional @REF.",
            show_default="the one it was created from",
        ),
    ] = None,
    runtime_spec: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Where the project gets fanflow.",
            show_default="where this copy came from",
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Update even outside git, or with uncommitted changes.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Merge what has changed in fanflow's templates, and in your own, into the project."""
    root = find_project()
    plan = plan_update(root, runtime_spec, template)
    if dry_run:
        show_diff(plan.changes)
    else:
        if not force:
            git.require_committed(root)
        apply(root, plan.changes)
        if plan.outdates_lock and uv.has_lock(root):
            _relock(root, plan)
        if ".gitignore" in plan.outcomes:
            plan.warnings += (
                f"git already has {path}: run `git rm --cached` on it, and replace any keys in it"
                for path in git.tracked_env_files(root)
            )
    _report(plan, dry_run=dry_run)


def _relock(root: Path, plan: UpdatePlan) -> None:
    outdated = f"uv.lock is out of date: {uv.RELOCK_HINT}"
    if plan.outcomes.get(PYPROJECT) == "conflict":
        plan.warnings.append(f"{outdated} once the conflict is resolved")
        return
    if plan.has_unreviewed_code:  # Locking runs the project's build backend, with any hooks.
        plan.warnings.append(f"{outdated} once you have reviewed the changes")
        return
    try:
        uv.relock(root)
    except FlowError as error:  # The files are already updated, so only warn.
        plan.warnings.append(f"{outdated}. {error}")


def _report(plan: UpdatePlan, *, dry_run: bool) -> None:
    for path, outcome in plan.outcomes.items():
        out.print(f"{outcome:>8}  {path}")
    for warning in plan.warnings:
        warn(warning)
    conflicts = [path for path, outcome in plan.outcomes.items() if outcome == "conflict"]
    if not plan.changes:
        out.print("The project is up to date.")
    elif dry_run:
        out.print("Nothing was changed, as this is a dry run.")
    elif not conflicts:
        out.print("Review with `git diff`, run the tests, and commit.")
    if conflicts:
        raise FlowError(
            f"you and the template changed the same lines of {', '.join(conflicts)}",
            code="UPDATE_CONFLICT",
            hint="after the update, keep what you want between <<<<<<< and >>>>>>>, then commit. "
            f"A binary or CSV file stays yours, with the template's beside it as NAME{NEW_SUFFIX}",
        )
