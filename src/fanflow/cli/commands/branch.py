"""`flow branch add`, `remove` and `list`."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.cells import cell_len, set_cell_size

from fanflow.cli.console import err, on_terminal, out
from fanflow.cli.review import DryRun, Yes, review_and_apply
from fanflow.errors import UsageError
from fanflow.graph.model import label
from fanflow.project import find_project
from fanflow.providers import PROVIDERS
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch_kinds import PYTHON, BranchSpec
from fanflow.scaffold.callees import tool_name
from fanflow.scaffold.catalog import choose
from fanflow.scaffold.changes import Snapshot
from fanflow.scaffold.names import branch_name

if TYPE_CHECKING:
    from fanflow.scaffold.branch.plan import BranchInfo, Project

branch = typer.Typer(help="Add, remove and list branches.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The branch's name.", show_default=False)]


@branch.command()
def add(
    name: Name,
    agent: Annotated[
        str | None, typer.Option(metavar="REF", help="An A2A URL, a registry id or a demo: name.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A model to ask, in place of an agent.")
    ] = None,
    provider: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"The model's provider: {', '.join(PROVIDERS)}."),
    ] = None,
    python: Annotated[
        bool, typer.Option("--python", help="A function to fill in, in place of an agent.")
    ] = False,
    mcp: Annotated[
        str | None, typer.Option(metavar="SERVER", help="An MCP server: its URL, or its command.")
    ] = None,
    tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="The tool to call on the MCP server.")
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The model's server, if not the provider's.")
    ] = None,
    key_env: Annotated[
        str | None, typer.Option(metavar="VAR", help="The environment variable that holds the key.")
    ] = None,
    instructions: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What the model is told to do.")
    ] = None,
    weight: Annotated[
        float, typer.Option(metavar="NUMBER", help="Heavier branches come first in the merge.")
    ] = 1.0,
    standby: Annotated[
        bool, typer.Option("--standby", help="Start it only if the others are not enough.")
    ] = False,
    join: Annotated[
        str | None,
        typer.Option(metavar="NODE", help="Add it to the fan-out that ends at this node."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing: use defaults.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Add a branch, and wire it in: an agent, a model, a function or an MCP tool."""
    if not math.isfinite(weight):
        raise UsageError(f"--weight cannot be {weight}", hint="give a number, such as 0.5")
    root = find_project()
    project = _open(root)
    usual = project.usual_model()
    callee = _single_callee(
        agent,
        _model_callee(usual, provider, model),
        _mcp_callee(mcp, tool),
        python=python,
    )
    settings = {"base_url": base_url, "key_env": key_env, "instructions": instructions}
    new = project.answers.new_branch(branch_name(name), callee)
    uses_usual_host = bool(model and callee != model and not (provider or base_url))
    if uses_usual_host:
        new = replace(new, base_url=usual.base_url, key_env=usual.key_env)
    is_host_implied = uses_usual_host or (callee is None and not base_url)
    if callee is None and not (yes or (dry_run and not on_terminal())):
        # Plan once before asking, so that a refusal does not waste the user's answers.
        project.plan_add(replace(new, standby=standby), join)
        offered, new = new, _ask_callee(project.answers, new, settings)
        is_host_implied &= new == offered
    if is_host_implied:
        project.check_implied_host(new)
    new = replace(new.with_settings(**settings), weight=weight, standby=standby)
    plan = project.plan_add(new, join)
    review_and_apply(
        root,
        plan.changes,
        question=None,
        done=f"Added {new.name}, which {new.kind.role(new)}.",
        notes=[*plan.notes, *new.kind.notes_on_branch(new, project.answers.callees)],
        dry_run=dry_run,
    )


@branch.command()
def remove(
    name: Name,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Take a branch out. A function that you edited, or that other code uses, is kept."""
    root = find_project()
    plan = _open(root).plan_remove(name)
    review_and_apply(
        root,
        plan.changes,
        question=None if yes else "Remove it?",
        done=f"Removed {plan.branch}.",
        notes=plan.notes,
        dry_run=dry_run,
    )


@branch.command("list")
def list_branches() -> None:
    """Show each branch, what it calls, and the node that gets its answer."""
    rows = [
        (each.name, ", ".join(each.callees) or "its own code", _destination(each))
        for each in _open(find_project()).branches()
    ]
    if not rows:
        err.print("The graph has no branches.")
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for name, callees, leads_to in rows:
        out.print(
            f"{set_cell_size(name, widths[0])}  {set_cell_size(callees, widths[1])}  -> {leads_to}"
        )


def _destination(branch: BranchInfo) -> str:
    return f"{label(branch.leads_to)}  (standby)" if branch.is_standby else label(branch.leads_to)


def _open(root: Path) -> Project:
    from fanflow.scaffold.branch.plan import Project  # It imports libcst, which would slow --help.

    return Project(Snapshot(root))


def _single_callee(*callees: str | None, python: bool) -> str | None:
    """Return the one callee that the options give, as after `--branch NAME=`, or None."""
    given = [each for each in (*callees, PYTHON.example if python else None) if each is not None]
    if len(given) > 1:
        hint = "give one of --agent, --model and --provider, --python, or --mcp and --tool"
        raise UsageError("a branch is of one kind or another, not both", hint=hint)
    return next(iter(given), None)


def _mcp_callee(server: str | None, tool: str | None) -> str | None:
    if server is None and tool is None:
        return None
    if server is None or tool is None:
        hint = "write it as in --mcp http://localhost:9001/mcp --tool search"
        raise UsageError("--mcp and --tool need each other", hint=hint)
    return f"mcp:{tool_name(tool)}@{server}"


def _model_callee(usual: BranchSpec, provider: str | None, model: str | None) -> str | None:
    if provider is None and model is None:
        return None
    if provider is None and model and ":" in model and model.partition(":")[0] in PROVIDERS:
        return model
    provider = choose("provider", str(usual.provider) if provider is None else provider, PROVIDERS)
    default = usual.model if provider == usual.provider else PROVIDERS[provider].default_model
    return f"{provider}:{default if model is None else model}"


def _ask_callee(
    answers: Answers, default: BranchSpec, settings: dict[str, str | None]
) -> BranchSpec:
    if not on_terminal():
        raise UsageError(
            "there is no terminal to ask for the branch's agent on",
            hint=f"give --agent, --model, --python or --mcp, or --yes to use {default.callee}",
        )
    from fanflow.cli.wizard import ask_access, ask_callee

    typed = ask_callee(answers, default)
    if typed == default.callee:
        return default
    new = answers.new_branch(default.name, typed)
    return (
        new if settings["base_url"] or settings["key_env"] else new.with_settings(**ask_access(new))
    )
