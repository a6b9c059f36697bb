"""Printing how a run ended."""

import json
import re
import shlex

from fanflow.cli.console import err, out
from fanflow.errors import FlowError, Problem
from fanflow.runs.run import Run
from fanflow.settings import Settings
from fanflow.state.merging import as_result


def show_ending(run: Run, settings: Settings, *, as_json: bool) -> None:
    """Print the answer, or raise why there is none."""
    again = f"flow run --thread {shlex.quote(run.context_id)}"
    is_kept = settings.database_url != "memory"
    if run.output is not None:
        _show_output(run, run.output, as_json)
    if run.artifacts.is_dir():
        err.print(f"Files: {run.artifacts.absolute()}")
    if run.state == "paused":
        if as_json:
            _show_json(run, {"question": run.messages[-1].text})
        raise FlowError(
            f"the flow is waiting for an answer: {harmless(run.messages[-1].text)}",
            code="INPUT_REQUIRED",
            hint=f'give it with `{again} "ANSWER"`'
            if is_kept
            else "run it on a terminal; with FLOW_DATABASE_URL=memory it cannot be resumed",
        )
    if run.state != "completed":
        why = run.problem or Problem("CANCELLED", "the run was cancelled")
        raise FlowError(harmless(why.message), code=why.code, hint=why.hint, at=why.at)
    if err.is_terminal and is_kept and not as_json:
        err.print(f'\nTo follow up: {again} "..."', style="dim")


def harmless(text: str) -> str:
    """An agent's words, without the control codes that would let them drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def _show_output(run: Run, output: dict[str, object], as_json: bool) -> None:
    if as_json:
        _show_json(run, output)
    else:
        text = as_result(output)["output_text"]
        _write(harmless(text) if out.is_terminal else text)


def _show_json(run: Run, fields: dict[str, object]) -> None:
    escape = not out.encoding.startswith("utf")
    _write(json.dumps({**fields, "thread_id": run.context_id}, indent=2, ensure_ascii=escape))


def _write(text: str) -> None:
    print(text, file=out.file, flush=True)  # Rich would turn its tabs into spaces.
