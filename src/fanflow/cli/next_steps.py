"""What `flow new` prints after it has created a project."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from fanflow.cli.console import out
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch_kinds import KINDS
from fanflow.scaffold.code import shell_text
from fanflow.scaffold.dependency import is_local
from fanflow.scaffold.options import Options


def show_next_steps(folder: Path, answers: Answers) -> None:
    """Print the commands to try first, and what is left to set up."""
    out.print(Text.assemble(("Created ", "green"), (answers.name, "bold"), ". Next:\n"))
    if folder.resolve() != Path.cwd():
        _show_command(["cd", _as_argument(folder)])
    out.print(f"  uv run flow run {shell_text(answers.example)}", style="cyan")
    if answers.merge_kind.votes:
        _show_command(["uv", "run", "flow", "eval", "cases.csv"])
    _show_command(["uv", "run", "pytest"])
    _show_command(["uv", "run", "flow", "serve"])
    for note in _notes(answers):
        out.print(f"\n{note}")


def show_same_command(options: Options) -> None:
    """Print the `flow new` command that gives the wizard's result without its questions."""
    flags = [
        ("--template", options.template),
        ("--runtime-source", options.runtime_source),
        ("--provider", options.provider),
        ("--model", options.model),
        *(("--branch", branch) for branch in options.branches),
        *(("--base-url", each) for each in options.base_urls),
        *(("--key-env", each) for each in options.key_envs),
        ("--merge", options.merge),
        ("--merge-with", options.merge_with),
        ("--choices", options.choices),
        ("--instructions", options.instructions),
        ("--description", options.description),
        ("--runtime-spec", options.runtime_spec),
        ("--package", options.package),
    ]
    given = [word for flag, value in flags if value for word in (flag, value)]
    given += [] if options.git else ["--no-git"]
    out.print("\nThe same without questions:\n")
    _show_command(["flow", "new", _as_argument(options.destination), *given, "--yes"])


def _notes(answers: Answers) -> Iterator[str]:
    for kind in KINDS:
        branches = [each for each in answers.callees if each.kind is kind]
        yield from kind.notes_on_project(branches, answers.package)
    if answers.merge_kind.votes and len(answers.branches) == 2 and not answers.arbiter_name:
        yield "With two branches, the first wins unless it fails. Add a third: `flow branch add`."
    if answers.instructions and not any(each.provider for each in answers.branches):
        yield "Only models get the instructions, and no branch is one yet: see `flow branch add`."
    if is_local(answers.runtime_spec):
        yield (
            "The project gets fanflow from a git repository that only this machine has. To share\n"
            "it, run `flow update --runtime-spec` with that repository's URL, or with its folder."
        )


def _show_command(words: list[str]) -> None:
    out.print(f"  {shlex.join(words)}", style="cyan")


def _as_argument(folder: Path) -> str:
    return f"./{folder}" if str(folder).startswith("-") else str(folder)
