"""Planning a new project, and checking that its folder can take it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fanflow.errors import FlowError
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.changes import Change
from fanflow.scaffold.record import Record
from fanflow.scaffold.render import render
from fanflow.scaffold.versions import this_version


@dataclass(frozen=True)
class NewProject:
    """The files of a project that is about to be created."""

    answers: Answers
    changes: list[Change]
    warnings: Sequence[str] = ()


def plan_project(answers: Answers) -> list[Change]:
    """Return the files of a new project, with its record."""
    files = render(answers)
    changes = [Change(path, None, text.encode()) for path, text in files.items()]
    return [*changes, Record(answers, files, this_version()).as_change(None)]


def check_destination(folder: Path) -> None:
    """Refuse a folder that has files besides `.git`, unless it is the current folder."""
    try:
        in_use = any(entry.name != ".git" for entry in folder.iterdir())
    except FileNotFoundError:
        return
    except OSError as error:
        raise _refusal(f'"{folder}" cannot be the project\'s folder: {error.strerror}') from error
    if in_use and not folder.samefile("."):
        hint = "choose a new or empty folder, or run `flow new .` in that one to keep its files"
        raise _refusal(f'the folder "{folder}" already has files in it', hint)


def check_collisions(folder: Path, changes: list[Change], package: str) -> None:
    """Refuse a project that would overwrite or hide existing files.

    That includes a file where a folder is needed, and a module with the same name as the package.
    """
    files = [*(Path(change.path) for change in changes), Path(f"{package}.py")]
    folders = {parent for path in files for parent in path.parents}
    taken = [*files, *(each for each in folders if not (folder / each).is_dir())]
    if names := sorted(each.as_posix() for each in taken if os.path.lexists(folder / each)):
        hint = "nothing was written; move those aside, and merge them in afterwards"
        if any(re.match(rf"{package}(/|\.py$|$)", name) for name in names):
            hint += ". --package gives the code another folder"
        raise _refusal(f"the project would overwrite or hide {', '.join(names)}", hint)


def _refusal(message: str, hint: str = "choose a new or empty folder") -> FlowError:
    return FlowError(message, code="BAD_FOLDER", hint=hint)
