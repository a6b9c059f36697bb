"""Planning a new project."""

from pathlib import Path

from fanflow.errors import FlowError
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.changes import Change
from fanflow.scaffold.record import RECORD, Record
from fanflow.scaffold.render import render


def plan_project(answers: Answers) -> list[Change]:
    files = render(answers)
    changes = [Change(path, None, text.encode()) for path, text in files.items()]
    return [*changes, Change(RECORD, None, Record(answers, files).to_bytes())]


def check_destination(folder: Path) -> None:
    """It must be new or empty. A fresh repository counts as empty."""
    try:
        in_use = any(entry.name != ".git" for entry in folder.iterdir())
    except FileNotFoundError:
        return
    except OSError as error:
        raise _refusal(f'"{folder}" cannot be the project\'s folder: {error.strerror}') from error
    if in_use:
        raise _refusal(f'the folder "{folder}" already has files in it')


def _refusal(message: str) -> FlowError:
    return FlowError(message, code="BAD_FOLDER", hint="choose a new or empty folder")
