"""The result of one row, and how it is read from the row's run."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from fanflow.errors import Problem
from fanflow.runs.run import Run
from fanflow.state.merging import display_text
from fanflow.usage import Usage, total

Status = Literal["ok", "failed", "paused"]


@dataclass(frozen=True, kw_only=True)
class RowResult:
    """What is known of a row. It is stored, so the fields' names cannot change.

    `status` is None until the row's run has ended or paused.
    """

    status: Status | None = None
    thread_id: str | None = None
    """The id of the row's latest run, which is also that of its conversation."""
    output: dict[str, Any] | None = None
    error: str | None = None
    """Why the row failed, or the question of a paused one."""
    seconds: float | None = None
    run_cost: float | None = None
    earlier_cost: float | None = None
    """The cost of the row's earlier runs, which did not complete."""

    @classmethod
    def failed(cls, problem: Problem) -> Self:
        """Return the result of a row that could start no run."""
        return cls(status="failed", error=f"{problem.code}: {problem.message}")

    @property
    def answer(self) -> str | None:
        """The answer as `flow run` prints it."""
        return None if self.output is None else display_text(self.output)

    @property
    def cost(self) -> float | None:
        """The dollars that all the row's runs cost, or None if no price is known."""
        return (Usage(cost=self.run_cost) + Usage(cost=self.earlier_cost)).cost

    def after(self, run: Run) -> "RowResult":
        """Return the result as it is now that its run has ended or paused."""
        status: Status = "ok"
        error = None
        if run.state == "paused":
            status, error = "paused", run.messages[-1].text
        elif problem := failure_of(run):
            status, error = "failed", self.failed(problem).error
        return RowResult(
            status=status,
            thread_id=run.context_id,
            output=run.output,
            error=error,
            seconds=round((run.updated - run.created) / 1e6, 3),
            run_cost=total(run.usage.values()).cost,
            earlier_cost=self.earlier_cost,
        )


def failure_of(run: Run) -> Problem | None:
    """Return why a run that is no longer in progress has neither an answer nor a question."""
    if run.state in ("completed", "paused"):
        return None
    return run.problem or Problem("CANCELLED", "the run was cancelled")
