"""The file of `--answers`, which has every case's answers in full."""

from collections.abc import Sequence
from pathlib import Path

from fanflow.evals.evaluator import CaseResult, Outcome
from fanflow.row_writer import write_rows


def write_answers(path: Path, results: Sequence[CaseResult], branches: Sequence[str]) -> None:
    """Write a row for each case. It may raise OSError."""
    columns = [*_row(results[0], branches)]
    write_rows(path, columns, (_row(each, branches) for each in results))


def _row(result: CaseResult, branches: Sequence[str]) -> dict[str, object]:
    case, flow = result.case, result.flow
    row: dict[str, object] = {
        "id": case.id,
        "input": case.input,
        "data": case.request.data,
        "expected": case.expected,
        "answer": flow.answer,
        "reply": flow.reply,
        "score": flow.score if flow.question is None else None,
        "error": flow.error,
        "question": flow.question,
    }
    outcomes = {name: result.branches.get(name, Outcome()) for name in branches}
    # The short answers come first, side by side, as they are what people compare.
    row |= {name + ".answer" * (name in row): each.answer for name, each in outcomes.items()}
    for field in ("score", "error", "reply"):
        row |= {f"{name}.{field}": getattr(each, field) for name, each in outcomes.items()}
    return row
