"""Finds the user's project, loads its code, and locates errors in that code."""

from __future__ import annotations

import inspect
import json
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from fanflow.errors import FlowError, Problem, closest_match

if TYPE_CHECKING:
    from fanflow.settings import Settings

RECORD = ".fanflow.json"
DEFAULT_PACKAGE = "app"
# `flow new` starts a card's id with this prefix. It tells the database that the flow is new, and so
# has no tasks from before cards had ids, which were stored under the card's name.
NEW_ID_PREFIX = "fl_"
TYPO_SIMILARITY = 0.8  # How alike two names are when they differ by about one letter.

Graph = TypeVar("Graph")


def find_project() -> Path:
    """Return the root of the project that holds the current folder."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if is_project(folder):
            return folder
    raise FlowError(
        f"{here} is not inside a fanflow project",
        code="NO_PROJECT",
        hint="change to the project's folder, or create one with `flow new`",
    )


def is_project(folder: Path) -> bool:
    """Return whether the folder is the root of a project."""
    return (folder / RECORD).is_file() or (folder / DEFAULT_PACKAGE / "graph.py").is_file()


def package_of(root: Path = Path()) -> str:
    """Return the name of the package that holds the code of the project at `root`."""
    package = recorded_answer("package", root)
    return package if package.isidentifier() else DEFAULT_PACKAGE


def recorded_answer(question: str, root: Path = Path()) -> str:
    """Return an answer that the project was created with, or "" if none is recorded."""
    with suppress(OSError, ValueError):
        match json.loads((root / RECORD).read_bytes()):
            case {"answers": dict(answers)} if isinstance(answers.get(question), str):
                return str(answers[question])
    return ""


def enter_project() -> Settings:
    """Change to the project's root, make its code importable, and load `.env` and the settings."""
    from fanflow.settings import load_settings

    root = find_project()
    os.chdir(root)
    sys.path.insert(0, str(root))
    return load_settings()


def project_value(module: str, name: str) -> Any:
    """Import one name from the current project, such as `build_graph` from `graph`."""
    package = package_of()
    if not Path(package).is_dir():
        hint = f"restore it, or restore {RECORD}, which names the project's package"
        raise FlowError(f"there is no folder {package}/", code="PROJECT_ERROR", hint=hint)
    with catching_user_errors():
        value = getattr(import_module(f"{package}.{module}"), name, None)
    if value is None:
        path = f"{package}/{module}.py"
        raise FlowError(f"{path} has no `{name}`", code="PROJECT_ERROR", at=path, hint="define it")
    return value


def location_of_value(module: str, name: str) -> str:
    """Return the `file:line` that assigns a `project_value`, for an error about it."""
    path = Path(package_of(), f"{module}.py")
    lines = path.read_bytes().splitlines() if path.is_file() else []
    assignment = re.compile(rf"\s*{name}\s*[:=]".encode())
    numbers = [number for number, line in enumerate(lines, 1) if assignment.match(line)]
    return format_location(str(path), max(numbers, default=1))


def last_line_of(function: Callable[..., object]) -> str | None:
    """Return the `file:line` of a function's last line, which is where most functions return."""
    if code := getattr(inspect.unwrap(function), "__code__", None):
        return format_location(
            code.co_filename, max(end or 0 for _, end, _, _ in code.co_positions())
        )
    return None


def flow_name_and_id() -> tuple[str, str | None]:
    """Return the name and id on the current project's card, or with no card, its folder's name."""
    if "agent_card" not in _modules_in(Path(package_of())):
        return Path.cwd().name, None
    card = project_value("agent_card", "CARD")
    if not isinstance(name := getattr(card, "name", None), str):
        raise FlowError(
            "the card is not valid: it has no name",
            code="INVALID_CARD",
            hint="give a Card, with its name as text",
            at=location_of_value("agent_card", "CARD"),
        )
    return name, getattr(card, "id", None)


async def call_build_graph(
    build: Callable[[Settings], Graph | Awaitable[Graph]], settings: Settings
) -> Graph:
    """Call a project's `build_graph`, which may be sync or async."""
    with catching_user_errors():
        graph = build(settings)
        return await graph if inspect.isawaitable(graph) else graph


@contextmanager
def catching_user_errors() -> Iterator[None]:
    """Turn whatever the user's code raises into a FlowError with their file and line."""
    try:
        yield
    except FlowError as error:
        error.at = error.at or location_of(error)
        raise
    except Exception as error:
        problem = problem_of(error)
        raise FlowError(
            problem.message, code=problem.code, hint=problem.hint, at=problem.at
        ) from error


def problem_of(error: Exception) -> Problem:
    """Describe an exception from the user's code, with its place and a hint."""
    reason = error.msg if isinstance(error, SyntaxError) else error
    hint = "correct the code there"
    if isinstance(error, ModuleNotFoundError):
        hint = _import_hint(error.name or "")
    message = f"{type(error).__name__}: {reason}".removesuffix(": ")
    return Problem("PROJECT_ERROR", message, hint, location_of(error))


def is_from_an_import(error: Exception) -> bool:
    """Return whether the error was raised by a module's own code while it was being imported."""
    frames = traceback.extract_tb(error.__traceback__)
    return any(frame.name == "<module>" for frame in frames)


def location_of(error: BaseException) -> str | None:
    """Return the innermost `file:line` of the user's own code that an error passed through."""
    frames = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    return location_in(frames) or (location_of(error.__cause__) if error.__cause__ else None)


def location_in(frames: list[tuple[str, int | None]]) -> str | None:
    """Return the `file:line` of the last of these frames that is in the user's own code."""
    own = (each for each in reversed(frames) if _is_user_code(Path(each[0])))
    return next((format_location(*each) for each in own), None)


def format_location(filename: str, line: int | None) -> str:
    """Return `file:line`, with the path relative to the current folder if it is inside that."""
    path = Path(filename)
    return f"{(_relative_to_cwd(path) or path).as_posix()}:{line}"


def _import_hint(missing: str) -> str:
    """Suggest a module of the project that was probably meant, or else installing a package."""
    package, (*outer, last) = package_of(), missing.split(".")
    if not outer and last in _modules_in(Path(package)):
        return f'did you mean "{package}.{last}"?'
    if outer and Path(outer[0]).is_dir():
        near = closest_match(last, _modules_in(Path(*outer)))
        return f'did you mean "{".".join([*outer, near])}"?' if near else "correct the import"
    if similar := get_close_matches(
        missing, [*_modules_in(Path()), package, "fanflow"], 1, TYPO_SIMILARITY
    ):
        return f'did you mean "{similar[0]}"?'
    return "add the package with `uv add`, and run commands as `uv run flow …`"


def _modules_in(folder: Path) -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(folder.absolute())])]


def _relative_to_cwd(path: Path) -> Path | None:
    """Return the path relative to the current folder, or None if it is outside that."""
    # `langgraph dev` refuses to build a graph that calls `Path.cwd`, as that call blocks.
    for folder in path.parents if path.is_absolute() else ():
        with suppress(OSError):
            if folder.samefile("."):
                return path.relative_to(folder)
    return None


def _is_user_code(path: Path) -> bool:
    installed = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parent)
    return bool(_relative_to_cwd(path)) and not any(map(path.is_relative_to, installed))
