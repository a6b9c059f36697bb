"""What `load_graph` returns."""

import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any

from langchain_core.runnables import RunnableConfig

from fanflow.engine.flow_graph import FlowGraph
from fanflow.graphfile.format.channels import RUN_ID
from fanflow.graphfile.read import CheckedFile
from fanflow.graphfile.runtime.middleware import LEDGER, Ledger


class FileGraph(FlowGraph):
    """It gives each run an id, and each run a ledger of its tool calls."""

    def __init__(self, *, _reading: CheckedFile, **attributes: Any) -> None:
        super().__init__(**attributes)
        self._reading = _reading

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        if isinstance(input, Mapping):
            input = {**input, RUN_ID: uuid.uuid4().hex}
        config = config or {}
        config = {**config, "configurable": {**config.get("configurable", {}), LEDGER: Ledger()}}
        chunks: Any = super().astream(input, config, **options)
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk


def checked_file_of(graph: FlowGraph) -> CheckedFile | None:
    """The file that a graph came from, if it did."""
    return graph._reading if isinstance(graph, FileGraph) else None
