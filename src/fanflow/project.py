"""The user's project: where it is, loading its code, and placing errors in that code."""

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

from fanflow.errors import FlowError, Problem, nearest

if TYPE_CHECKING:
    from fanflow.settings import Settings

RECORD = ".fanflow.json"
DEFAULT_PACKAGE = "app"
# `flow new` starts a card's id with this, to say that no tasks were ever stored under its name.
NEW_ID_PREFIX = "fl_"
SLIP = 0.8  # How alike two names are when one letter of them is wrong.

Graph = TypeVar("Graph")


def find_project() -> Path:
    """The project that holds the current folder."""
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
    return (folder / RECORD).is_file() or (folder / DEFAULT_PACKAGE / "graph.py").is_file()


def package_of(root: Path = Path()) -> str:
    """The package that holds a project's code. By default, that of the entered project."""
    package = recorded_answer("package", root)
    return package if package.isidentifier() else DEFAULT_PACKAGE


def recorded_answer(question: str, root: Path = Path()) -> str:
    """One of those that the project was created with, or ""."""
    with suppress(OSError, ValueError):
        match json.loads((root / RECORD).read_bytes()):
            case {"answers": dict(answers)} if isinstance(answers.get(question), str):
                return str(answers[question])
    return ""


def enter_project() -> Settings:
    """Work from the project's root, with its code importable and its `.env` in force."""
    from fanflow.settings import load_settings

    root = find_project()
    os.chdir(root)
    sys.path.insert(0, str(root))
    return load_settings()


def project_value(module: str, name: str) -> Any:
    """Import one name from the entered project, such as `build_graph` from `graph`."""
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
    """The line that sets it, for a `project_value` that is wrong."""
    path = Path(package_of(), f"{module}.py")
    lines = path.read_bytes().splitlines() if path.is_file() else []
    setting = re.compile(rf"\s*{name}\s*[:=]".encode())
    numbers = [number for number, line in enumerate(lines, 1) if setting.match(line)]
    return format_location(str(path), max(numbers, default=1))


def last_line_of(function: Callable[..., object]) -> str | None:
    """Its last line, which is where most functions return."""
    if code := getattr(inspect.unwrap(function), "__code__", None):
        return format_location(
            code.co_filename, max(end or 0 for _, end, _, _ in code.co_positions())
        )
    return None


def flow_name_and_id() -> tuple[str, str | None]:
    """The name and id on the entered project's card. With no card, the name of its folder."""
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
    """An exception that is not ours, for the person who can mend it."""
    reason = error.msg if isinstance(error, SyntaxError) else error
    hint = "correct the code there"
    if isinstance(error, ModuleNotFoundError):
        hint = _cure_for_import(error.name or "")
    message = f"{type(error).__name__}: {reason}".removesuffix(": ")
    return Problem("PROJECT_ERROR", message, hint, location_of(error))


def _cure_for_import(missing: str) -> str:
    """Only a module that is neither the project's, nor a slip for one that is, can be installed."""
    package, (*outer, last) = package_of(), missing.split(".")
    if not outer and last in _modules_in(Path(package)):
        return f'did you mean "{package}.{last}"?'
    if outer and Path(outer[0]).is_dir():
        near = nearest(last, _modules_in(Path(*outer)))
        return f'did you mean "{".".join([*outer, near])}"?' if near else "correct the import"
    if near_ones := get_close_matches(missing, [*_modules_in(Path()), package, "fanflow"], 1, SLIP):
        return f'did you mean "{near_ones[0]}"?'
    return "add the package with `uv add`, and run commands as `uv run flow …`"


def _modules_in(folder: Path) -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(folder.absolute())])]


def is_from_an_import(error: Exception) -> bool:
    """Whether a module was found, and its own code raised this."""
    frames = traceback.extract_tb(error.__traceback__)
    return any(frame.name == "<module>" for frame in frames)


def location_of(error: BaseException) -> str | None:
    """The innermost `file:line` of the user's own code that an error passed through."""
    frames = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    for filename, line in reversed(frames):
        if _is_users(Path(filename)):
            return format_location(filename, line)
    return location_of(error.__cause__) if error.__cause__ else None


def format_location(filename: str, line: int | None) -> str:
    """`file:line`, from the current folder where the file is inside it."""
    path = Path(filename)
    return f"{(_from_here(path) or path).as_posix()}:{line}"


def _from_here(path: Path) -> Path | None:
    """Not by `Path.cwd`, for which `langgraph dev` would refuse to build the graph."""
    for folder in path.parents if path.is_absolute() else ():
        with suppress(OSError):
            if folder.samefile("."):
                return path.relative_to(folder)
    return None


def _is_users(path: Path) -> bool:
    installed = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parent)
    return bool(_from_here(path)) and not any(map(path.is_relative_to, installed))
