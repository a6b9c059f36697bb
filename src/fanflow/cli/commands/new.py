"""`flow new`."""

from pathlib import Path
from typing import Annotated

import typer

from fanflow.cli.console import on_terminal, out
from fanflow.cli.next_steps import show_next_steps, show_same_command
from fanflow.errors import UsageError
from fanflow.providers import PROVIDERS
from fanflow.scaffold.answers import Options, answers_to
from fanflow.scaffold.changes import Change, apply
from fanflow.scaffold.create import check_destination, plan_project
from fanflow.scaffold.manifest import TEMPLATES
from fanflow.scaffold.merges import MERGES
from fanflow.scaffold.requirement import runtime_spec as requirement


def new(
    name: Annotated[
        str | None,
        typer.Argument(help="The project's folder, new or empty.", show_default="my-flow"),
    ] = None,
    template: Annotated[
        str | None,
        typer.Option("--template", "-t", metavar="NAME", help=f"{', '.join(TEMPLATES)}."),
    ] = None,
    runtime_source: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="registry asks A2A agents, and local asks a model."),
    ] = None,
    branch: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=AGENT]",
            help="Once for each branch. AGENT is a URL, a registry id, a demo, or PROVIDER:MODEL.",
        ),
    ] = None,
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"For local: {', '.join(PROVIDERS)}.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="For local: the provider's model.")
    ] = None,
    merge: Annotated[
        str | None,
        typer.Option(metavar="KIND", help=f"How the answers become one: {', '.join(MERGES)}."),
    ] = None,
    merge_with: Annotated[
        str | None,
        typer.Option(metavar="AGENT", help="For synthesize: who writes the one answer."),
    ] = None,
    base_url: Annotated[
        list[str] | None,
        typer.Option(metavar="[BRANCH=]URL", help="A model's server, if not the provider's."),
    ] = None,
    key_env: Annotated[
        list[str] | None,
        typer.Option(metavar="[BRANCH=]VAR", help="The variable that holds a key."),
    ] = None,
    description: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What the flow does, for its agent card.")
    ] = None,
    runtime_spec: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Where the project gets fanflow.", show_default="as this copy did"
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing: use defaults.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the files only.")] = False,
) -> None:
    """Create a project. The wizard asks for whatever no option gives."""
    options = Options(
        folder=name,
        template=template,
        runtime_source=runtime_source,
        provider=provider,
        model=model,
        branches=tuple(branch or ()),
        base_urls=tuple(base_url or ()),
        key_envs=tuple(key_env or ()),
        merge=merge,
        merge_with=merge_with,
        description=description,
        runtime_spec=runtime_spec,
    )
    spec = requirement(runtime_spec)
    asking = not yes and on_terminal()
    if asking:
        from fanflow.cli.wizard import complete  # questionary is slow to import.

        options = complete(options, spec)
    answers = answers_to(options, spec)
    if not (asking or yes or dry_run):
        raise UsageError(
            "there is no terminal to ask questions on",
            hint="add --yes to accept the defaults for whatever no option gives",
        )
    changes = plan_project(answers)
    check_destination(options.destination)
    if dry_run:
        _show_plan(options.destination, changes)
    else:
        apply(options.destination, changes)
        show_next_steps(options.destination, answers)
    if asking:
        show_same_command(options)


def _show_plan(folder: Path, changes: list[Change]) -> None:
    out.print("Would create:")
    for path in sorted(change.path for change in changes):
        out.print(f"  {folder / path}")
