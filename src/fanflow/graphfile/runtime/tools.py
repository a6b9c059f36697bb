"""The tools of a graph file's nodes: those that the project supplies, and `file.write`."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from fanflow.calls.function_tools import UNRECORDED
from fanflow.calls.models.output_type import ANSWER_TOOL
from fanflow.errors import FlowError
from fanflow.graphfile.format.fields import FILE_WRITE, FileNode, has_side_effects, tool_id
from fanflow.graphfile.runtime.artifacts import artifact_name, write_artifact

Tool = BaseTool | Callable[..., Any]
Tools = Mapping[str, Tool] | Iterable[Tool]

FILE_WRITE_ID = tool_id(FILE_WRITE)
TOOL_ID = re.compile(r"[\w-]{1,64}", re.ASCII)  # The tool names that every provider accepts.


def index_tools(*collections: Tools) -> dict[str, BaseTool]:
    """Validate the project's tools, and return them by id.

    A tool in a mapping is named by its key, and any other by its own name.
    """
    by_id: dict[str, BaseTool] = {}
    for name, tool in (each for tools in collections for each in _named(tools)):
        if not (isinstance(tool, BaseTool) or callable(tool)):
            raise _bad_tool(name, "is not a function", "give a function or a LangChain tool")
        if not TOOL_ID.fullmatch(tool_id(name)):
            raise _bad_tool(name, "has an invalid name", "use letters, digits, dots, _ and -")
        if tool_id(name) in (*by_id, FILE_WRITE_ID, ANSWER_TOOL):
            hint = "rename it; a.b and a_b count as the same name"
            raise _bad_tool(name, "has a name that is taken", hint)
        by_id[tool_id(name)] = _as_tool(tool_id(name), tool)
    return by_id


def allowed_tools(node: FileNode, supplied: Iterable[str], *, in_branch: bool) -> list[str]:
    """Return the ids of the tools that a node may call, out of `supplied` and `file.write`."""
    excluded = {tool_id(name) for name in node.runner.exclude_tools}
    return [
        name
        for name in (*supplied, FILE_WRITE_ID)
        if node.kind == "llm" and name not in excluded
        if not (in_branch and has_side_effects(name))
    ]


def file_write(folder: Path) -> BaseTool:
    """Return the built-in `file.write` tool, which saves files in `folder`.

    The tool's message includes what it wrote, so that the text reaches the state even after a
    resume.
    """

    # The docstring is the tool's description, which models and recordings see.
    def write(path: str, content: str) -> tuple[str, dict[str, str]]:
        """Save text as a file of this run. `path` is a relative name, such as notes.md."""
        try:
            write_artifact(folder, path, content)
        except FlowError as error:
            raise ToolException(str(error)) from None
        return f"Saved {path}.", {artifact_name(path): content}

    return StructuredTool.from_function(
        write,
        name=FILE_WRITE_ID,
        response_format="content_and_artifact",
        handle_tool_error=True,
        # Run it even on replay: it writes only to the run's own folder, which later nodes may read.
        metadata={UNRECORDED: True},
    )


def _named(tools: Tools) -> Iterator[tuple[str, Tool]]:
    if isinstance(tools, Mapping):
        return iter(tools.items())
    return ((getattr(t, "name", None) or getattr(t, "__name__", str(t)), t) for t in tools)


def _as_tool(name: str, tool: Tool) -> BaseTool:
    if isinstance(tool, BaseTool):
        return tool.model_copy(update={"name": name})
    function: Any = {"coroutine" if inspect.iscoroutinefunction(tool) else "func": tool}
    description = inspect.getdoc(tool) or name
    return StructuredTool.from_function(**function, name=name, description=description)


def _bad_tool(name: str, fault: str, hint: str) -> FlowError:
    return FlowError(f'the tool "{name}" {fault}', code="INVALID_ARGUMENT", hint=hint)
