"""`flow merge set`: change how a project's answers become one."""

from typing import Annotated

import typer

from fanflow.cli.console import out
from fanflow.cli.review import DryRun, Yes, review_and_apply
from fanflow.project import find_project
from fanflow.scaffold.catalog import MERGES
from fanflow.scaffold.changes import Snapshot
from fanflow.scaffold.options import Options, with_merge_options

merge = typer.Typer(help="Change how the answers become one.", no_args_is_help=True)


@merge.command("set")
def set_merge(
    kind: Annotated[str, typer.Argument(help=f"{', '.join(MERGES)}.", show_default=False)],
    arbiter: Annotated[
        str | None,
        typer.Option(
            metavar="BRANCH", help="The branch that decides a cascade.", show_default="the last"
        ),
    ] = None,
    merge_with: Annotated[
        str | None,
        typer.Option(metavar="AGENT", help="The agent or model for synthesize or best."),
    ] = None,
    choices: Annotated[
        str | None,
        typer.Option(metavar="A,B,C", help="The labels that a vote or cascade chooses among."),
    ] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Change the merge, with its tests, instructions and standbys. Your edits are kept."""
    from fanflow.scaffold.merge_change import plan_merge  # It imports libcst, which is slow.

    root = find_project()
    options = Options(merge=kind, arbiter=arbiter, merge_with=merge_with, choices=choices)
    plan = plan_merge(Snapshot(root), lambda answers: with_merge_options(answers, options))
    answers = plan.answers
    described = answers.merge
    if decider := answers.arbiter_name or (answers.merge_with and answers.merge_with.callee):
        described += (
            f", with {decider} as its arbiter" if answers.arbiter_name else f", by {decider}"
        )
    if not plan.changes:
        out.print(f"The merge is already {described}.")
        return
    review_and_apply(
        root,
        plan.changes,
        question=None if yes else "Change it?",
        done=f"The merge is now {described}.",
        notes=plan.notes,
        dry_run=dry_run,
    )
