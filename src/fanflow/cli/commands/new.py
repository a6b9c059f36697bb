"""`flow new`: create a project."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fanflow.cli.console import on_terminal, out, warn
from fanflow.cli.next_steps import show_next_steps, show_same_command
from fanflow.errors import FlowError, UsageError
from fanflow.providers import PROVIDERS
from fanflow.scaffold.catalog import MERGES, TEMPLATES, names_a_project
from fanflow.scaffold.changes import Change, apply
from fanflow.scaffold.create import NewProject, check_collisions, check_destination, plan_project
from fanflow.scaffold.dependency import plan_dependency, relative_path_in
from fanflow.scaffold.dependency import runtime_spec as requirement
from fanflow.scaffold.git import start_repository
from fanflow.scaffold.options import Options, answers_to
from fanflow.scaffold.uv import member_path_of, member_warnings
from fanflow.scaffold.versions import check_supports_templates


def new(
    name: Annotated[
        str | None,
        typer.Argument(help="The project's folder: new, empty, or `.`.", show_default="my-flow"),
    ] = None,
    template: Annotated[
        str | None,
        typer.Option(
            "--template",
            "-t",
            metavar="NAME|PATH|GIT_URL",
            help=f"{', '.join(TEMPLATES)}, or a project of yours, with an optional @REF.",
        ),
    ] = None,
    runtime_source: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE",
            help="What branches call by default: registry (A2A agents) or local (a model).",
        ),
    ] = None,
    branch: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=AGENT]",
            help="Once for each branch. AGENT is a URL, a registry id, a demo, PROVIDER:MODEL, "
            "python: for a function to fill in, or mcp:TOOL@SERVER.",
        ),
    ] = None,
    provider: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"The default model's provider: {', '.join(PROVIDERS)}."),
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The default model.")] = None,
    merge: Annotated[
        str | None,
        typer.Option(metavar="KIND", help=f"How the answers become one: {', '.join(MERGES)}."),
    ] = None,
    merge_with: Annotated[
        str | None,
        typer.Option(metavar="AGENT", help="The agent or model for --merge synthesize or best."),
    ] = None,
    choices: Annotated[
        str | None,
        typer.Option(metavar="A,B,C", help="The labels that a vote or cascade chooses among."),
    ] = None,
    instructions: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What every model is told to do.")
    ] = None,
    base_url: Annotated[
        list[str] | None,
        typer.Option(metavar="[BRANCH=]URL", help="A model's server, if not the provider's."),
    ] = None,
    key_env: Annotated[
        list[str] | None,
        typer.Option(metavar="[BRANCH=]VAR", help="The environment variable that holds a key."),
    ] = None,
    description: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What the flow does, for its agent card.")
    ] = None,
    runtime_spec: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Where the project gets fanflow.",
            show_default="where this copy came from",
        ),
    ] = None,
    package: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The package that holds the code.", show_default="app"),
    ] = None,
    no_git: Annotated[bool, typer.Option("--no-git", help="Do not run `git init`.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing: use defaults.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the files, and write none.")
    ] = False,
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
        choices=choices,
        instructions=instructions,
        description=description,
        runtime_spec=runtime_spec,
        package=package,
        git=not no_git,
    )
    spec = requirement(runtime_spec)
    asking = not yes and on_terminal()
    if asking:
        from fanflow.cli.wizard import complete  # questionary is slow to import.

        options = complete(options, spec)
    if not names_a_project(options.template):
        answers_to(options, spec)  # A wrong option is reported before anything else.
    if not (asking or yes or dry_run):
        raise UsageError(
            "there is no terminal to ask questions on",
            hint="add --yes to accept the defaults for whatever no option gives",
        )
    _create(options, dry_run=dry_run)
    if asking:
        show_same_command(options)


def _create(options: Options, *, dry_run: bool) -> None:
    folder = options.destination
    check_destination(folder)
    dependency = plan_dependency(options.runtime_spec, folder)
    check_supports_templates(dependency.spec, folder)
    project = _plan(options, dependency.spec, member_path_of(folder))
    answers, changes = project.answers, project.changes
    if (wheel := dependency.wheel) and wheel.before and answers.member:
        warn(f"the workspace keeps a different fanflow in {wheel.path}; `flow update` renews it")
    elif wheel:
        changes.append(wheel)
    check_collisions(folder, changes, answers.package)
    runtime_path = relative_path_in(dependency.spec)
    for warning in (*project.warnings, *member_warnings(folder, answers.package, runtime_path)):
        warn(warning)
    if dry_run:
        _show_plan(folder, changes)
        return
    apply(folder, changes)
    try:
        if options.git and not answers.member:  # A member uses its workspace's repository.
            start_repository(folder)
    except FlowError as error:
        warn(f"the project is in no repository, as {error}")
    show_next_steps(folder, answers)


def _plan(options: Options, runtime_spec: str, member: str | None) -> NewProject:
    if names_a_project(options.template):
        from fanflow.scaffold.template_project.create import plan_from_project  # Slow to import.

        return plan_from_project(options, runtime_spec, member)
    answers = replace(answers_to(options, runtime_spec), member=member)
    return NewProject(answers, plan_project(answers))


def _show_plan(folder: Path, changes: list[Change]) -> None:
    out.print("Would create:")
    for path in sorted(change.path for change in changes):
        out.print(f"  {folder / path}")
