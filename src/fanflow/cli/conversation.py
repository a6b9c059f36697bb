"""Executes a run for `flow run`, asks the user its questions, and prints how it ended."""

import secrets
import shlex
import signal
from pathlib import Path

from fanflow.calls.sanitize import strip_control_characters
from fanflow.cli.console import err, on_terminal, show_json, warn
from fanflow.cli.run_output import AnswerText, Progress, show_files, verdicts, warnings_in
from fanflow.engine.flow_graph import graph_model_of
from fanflow.errors import FlowError, Problem, UsageError
from fanflow.graph.fan_outs import find_fan_outs
from fanflow.runs.invoke import BuildGraph
from fanflow.runs.run import LOCAL, MAX_ID_LENGTH, Message, Run, is_id
from fanflow.runs.service import open_flow
from fanflow.settings import Settings
from fanflow.state.attachments import files_of
from fanflow.state.merging import display_text
from fanflow.usage import as_report, total


async def run_conversation(
    build_graph: BuildGraph,
    settings: Settings,
    message: Message,
    thread: str | None,
    answer: AnswerText,
    *,
    streams: bool,
    max_cost: float | None,
) -> tuple[Run, list[str]]:
    """Run the flow, and return the run with a line on how each of its fan-outs was decided.

    On a terminal, the flow's questions are put to the user. Otherwise the run is left paused.
    `max_cost` replaces FLOW_MAX_COST, and the budget of a paused run.
    """
    if thread is not None and not is_id(thread):
        raise UsageError(f"--thread takes 1 to {MAX_ID_LENGTH} printable characters")
    thread = thread or secrets.token_hex(6)
    budget = {} if max_cost is None else {"max_cost": max_cost}
    settings = settings.model_copy(update=budget)
    async with open_flow(build_graph, settings, use_temporal=False) as service:
        graph = service.graph
        progress = Progress(graph, answer)
        service.add_listener(progress.note)
        await service.remove_expired()
        run = await service.answer_or_start(LOCAL, message, thread, streams=streams, **budget)
        while True:
            with progress.showing():
                run = await service.execute(run)
            if run.output is None:
                answer.break_off()
            elif streams:  # The answer's line is ended first, or a warning would land inside it.
                answer.finish(display_text(run.output))
            if run.state != "failed":  # A failed run's error already names the branches.
                progress.warn_of_missing()
            if not (run.state == "paused" and on_terminal() and (text := _ask(run.messages[-1]))):
                break
            message = Message(text, in_reply_to=run.messages[-1].id)
            run = await service.answer(LOCAL, run.id, message, streams=streams)
        if run.output is None:
            return run, []
        events, _ = await service.events(run)
        return run, list(verdicts(find_fan_outs(graph_model_of(graph)), events, run.output))


def show_result(
    run: Run,
    decisions: list[str],
    settings: Settings,
    answer: AnswerText,
    *,
    as_json: bool,
    folder: Path | None,
) -> None:
    """Print the answer, or raise why there is none. `folder` is where its files are saved."""
    again = f"flow run --thread {shlex.quote(run.context_id)}"
    is_kept = settings.database_url != "memory"
    if run.output is not None and as_json:
        _show_json(run, run.output)
    elif run.output is not None and not run.streams:
        answer.finish(display_text(run.output))
    for line in () if as_json else decisions:
        err.print(line, style="dim")
    for warning in () if as_json else warnings_in(run.output or {}):
        warn(warning)
    if run.usage and not as_json:
        err.print(f"Used: {total(run.usage.values())}", style="dim")
    if folder or not as_json:
        show_files(files_of(run.output or {}), folder)
    if run.artifacts.is_dir():
        err.print(f"Files: {run.artifacts.absolute()}")
    if run.state == "paused":
        if as_json:
            _show_json(run, {"question": run.messages[-1].text})
        raise FlowError(
            f"the flow is waiting for an answer: {strip_control_characters(run.messages[-1].text)}",
            code="INPUT_REQUIRED",
            hint=f'give it with `{again} "ANSWER"`'
            if is_kept
            else "run it on a terminal; with FLOW_DATABASE_URL=memory it cannot be resumed",
        )
    if run.state != "completed":
        why = run.problem or Problem("CANCELLED", "the run was cancelled")
        raise FlowError(
            strip_control_characters(why.message), code=why.code, hint=why.hint, at=why.at
        )
    if err.is_terminal and is_kept and not as_json:
        err.print(f'\nTo follow up: {again} "..."', style="dim")


def _ask(question: Message) -> str:
    """Ask on the terminal, and return the answer, or "" at the end of input."""
    err.print(strip_control_characters(question.text), style="bold")
    # The event loop's handler would hold Ctrl-C back until a line had been typed.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        while not (answer := err.input("> ").strip()):
            pass
    except EOFError:
        err.print()
        return ""
    finally:
        signal.signal(signal.SIGINT, handler)
    return answer


def _show_json(run: Run, fields: dict[str, object]) -> None:
    usage = fields.get("usage", as_report(run.usage))  # A flow's own `usage` key is not replaced.
    show_json({**fields, "thread_id": run.context_id, "usage": usage})
