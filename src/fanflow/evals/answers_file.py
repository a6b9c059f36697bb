"""The file of `--answers`, which has every case's answers in full."""

from collections.abc import Sequence
from pathlib import Path

from fanflow.evals.evaluator import CaseResult, Outcome
from fanflow.row_writer import write_rows

_OWN_COLUMNS = ("id", "input", "expected", "answer", "reply", "score", "error", "question")


def write_answers(path: Path, results: Sequence[CaseResult], branches: Sequence[str]) -> None:
    """Write a row for each case. It may raise OSError."""
    columns = [*_row(results[0], branches)]
    write_rows(path, columns, (_row(each, branches) for each in results))


def _row(result: CaseResult, branches: Sequence[str]) -> dict[str, object]:
    case, flow = result.case, result.flow
    own = (case.id, case.input, case.expected, flow.answer, flow.reply, flow.score, flow.error)
    row = dict(zip(_OWN_COLUMNS, (*own, flow.question), strict=True))
    outcomes = {name: result.branches.get(name, Outcome()) for name in branches}
    # The short answers come first, side by side, as they are what people compare.
    row |= {name + ".answer" * (name in row): each.answer for name, each in outcomes.items()}
    for field in ("score", "error", "reply"):
        row |= {f"{name}.{field}": getattr(each, field) for name, each in outcomes.items()}
    return row
