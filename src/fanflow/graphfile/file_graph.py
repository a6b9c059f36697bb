"""The class of the graph that `load_graph` returns."""

import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any

from langchain_core.runnables import RunnableConfig

from fanflow.engine.flow_graph import FlowGraph
from fanflow.graphfile.format.channels import RUN_ID
from fanflow.graphfile.read import CheckedFile
from fanflow.graphfile.runtime.tool_budgets import TOOL_CALL_COUNTER, ToolCallCounter


class FileGraph(FlowGraph):
    """A graph loaded from a file. It gives each run an id and a counter of its tool calls."""

    def __init__(self, *, _checked_file: CheckedFile, **attributes: Any) -> None:
        super().__init__(**attributes)
        self._checked_file = _checked_file

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        if isinstance(input, Mapping):
            input = {**input, RUN_ID: uuid.uuid4().hex}
        config = config or {}
        configurable = {**config.get("configurable", {}), TOOL_CALL_COUNTER: ToolCallCounter()}
        chunks: Any = super().astream(input, {**config, "configurable": configurable}, **options)
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk


def checked_file_of(graph: FlowGraph) -> CheckedFile | None:
    """Return the file that a graph was loaded from, or None if it was built in Python."""
    return graph._checked_file if isinstance(graph, FileGraph) else None
