"""The user's project: where it is, loading its code, and placing errors in that code."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from fanflow.errors import FlowError, Problem

if TYPE_CHECKING:
    from fanflow.settings import Settings

Graph = TypeVar("Graph")


def find_project() -> Path:
    """The project that holds the current folder."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / ".fanflow.json").is_file() or (folder / "app" / "graph.py").is_file():
            return folder
    raise FlowError(
        f"{here} is not inside a fanflow project",
        code="NO_PROJECT",
        hint="change to the project's folder, or create one with `flow new`",
    )


def enter_project() -> Settings:
    """Work from the project's root, with its code importable and its `.env` in force."""
    from fanflow.settings import load_settings

    root = find_project()
    os.chdir(root)
    sys.path.insert(0, str(root))
    return load_settings()


def project_value(module: str, name: str) -> Any:
    """Import one name from the entered project, such as `build_graph` from `app.graph`."""
    with users_code():
        value = getattr(import_module(module), name, None)
    if value is None:
        path = f"{module.replace('.', '/')}.py"
        raise FlowError(f"{path} has no `{name}`", code="PROJECT_ERROR", at=path, hint="define it")
    return value


async def built(build: Callable[[Settings], Graph | Awaitable[Graph]], settings: Settings) -> Graph:
    """Call a project's `build_graph`, which may be sync or async."""
    with users_code():
        graph = build(settings)
        return await graph if inspect.isawaitable(graph) else graph


@contextmanager
def users_code() -> Iterator[None]:
    """Turn whatever the user's code raises into a FlowError with their file and line."""
    try:
        yield
    except FlowError as error:
        error.at = error.at or place_of(error)
        raise
    except Exception as error:
        problem = problem_of(error)
        raise FlowError(
            problem.message, code=problem.code, hint=problem.hint, at=problem.at
        ) from error


def problem_of(error: Exception) -> Problem:
    """An exception that is not ours, for the person who can mend it."""
    reason = error.msg if isinstance(error, SyntaxError) else error
    hint = "correct the code there"
    if isinstance(error, ModuleNotFoundError):
        hint = "add the package with `uv add`, and run commands as `uv run flow …`"
    message = f"{type(error).__name__}: {reason}".removesuffix(": ")
    return Problem("PROJECT_ERROR", message, hint, place_of(error))


def is_from_an_import(error: Exception) -> bool:
    """Whether a module was found, and its own code raised this."""
    frames = traceback.extract_tb(error.__traceback__)
    return any(frame.name == "<module>" for frame in frames)


def place_of(error: BaseException) -> str | None:
    """The innermost `file:line` of the user's own code that an error passed through."""
    frames = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    for filename, line in reversed(frames):
        if _is_users(Path(filename)):
            return place(filename, line)
    return place_of(error.__cause__) if error.__cause__ else None


def place(filename: str, line: int | None) -> str:
    """`file:line`, from the current folder where the file is inside it."""
    path = Path(filename)
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return f"{path.as_posix()}:{line}"


def _is_users(path: Path) -> bool:
    installed = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parent)
    return path.is_relative_to(Path.cwd()) and not any(map(path.is_relative_to, installed))
