"""The calls and the time of one step of a branch, which its BranchResult adds up."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from langchain_core.runnables import RunnableConfig

from fanflow.engine.execution import Execution
from fanflow.state.channels import BranchRecord
from fanflow.usage import NO_USAGE, Usage, as_fields


class Spending:
    """A paused step writes nothing to the state, so what it has spent waits in a note."""

    def __init__(self, execution: Execution, config: RunnableConfig) -> None:
        self._execution, self._task = execution, config["configurable"]["checkpoint_ns"]
        self._usage, self._seconds = NO_USAGE, 0.0

    @contextmanager
    def counting(self, node: str) -> Iterator[None]:
        began = time.monotonic()
        with self._execution.meter_for(node) as meter:
            try:
                yield
            finally:
                self._usage += meter.total
                self._seconds += time.monotonic() - began

    def added_to(self, branch: BranchRecord) -> BranchRecord:
        branch = {**branch, "seconds": branch.get("seconds", 0) + self._seconds}
        if self._usage.calls:
            branch["usage"] = as_fields(Usage(**branch.get("usage", {})) + self._usage)
        return branch

    async def put_by(self) -> None:
        if notes := self._execution.notes:
            await notes.write(self._note, [as_fields(self._usage), self._seconds])

    async def take_up(self) -> bool:
        """Whether the step had begun, and paused."""
        notes = self._execution.notes
        if noted := notes and await notes.read(self._note):
            self._usage, self._seconds = Usage(**noted[0]), noted[1]
        return bool(noted)

    @property
    def _note(self) -> str:
        return f"usage_{uuid.uuid5(uuid.NAMESPACE_URL, self._task)}"
