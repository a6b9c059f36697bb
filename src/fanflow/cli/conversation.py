"""One run at the command line: its questions to whoever is there, and how it ended."""

import secrets
import shlex
import signal
from pathlib import Path

from fanflow.calls.sanitize import strip_control_characters
from fanflow.cli.console import err, on_terminal, show_json
from fanflow.cli.run_output import AnswerText, Progress, show_files, verdicts
from fanflow.engine.flow_graph import graph_model_of
from fanflow.errors import FlowError, Problem, UsageError
from fanflow.graph.fan_outs import find_fan_outs
from fanflow.project import flow_name_and_id
from fanflow.runs.identity import identity_of
from fanflow.runs.invoke import BuildGraph, load_flow
from fanflow.runs.run import LOCAL, MAX_ID_LENGTH, Message, Run, is_id
from fanflow.runs.service import open_service
from fanflow.settings import Settings
from fanflow.state.attachments import files_of
from fanflow.state.merging import display_text
from fanflow.usage import as_report, total


async def converse(
    build_graph: BuildGraph,
    settings: Settings,
    message: Message,
    thread: str | None,
    answer: AnswerText,
    *,
    streams: bool,
) -> tuple[Run, list[str]]:
    """The run as it ended or paused, and how its fan-outs were decided."""
    if thread is not None and not is_id(thread):
        raise UsageError(f"--thread takes 1 to {MAX_ID_LENGTH} printable characters")
    graph = await load_flow(build_graph, settings)
    thread, progress = thread or secrets.token_hex(6), Progress(graph, answer)
    here = settings.model_copy(update={"temporal_address": None})
    flow = identity_of(*flow_name_and_id(), settings)
    async with open_service(graph, flow, here, progress.note) as service:
        await service.remove_expired()
        run = await service.say(LOCAL, message, thread, streams=streams)
        while True:
            with progress.showing():
                run = await service.finish(run)
            if run.output is None:
                answer.break_off()
            elif streams:  # Before any warning, which would land in the middle of its line.
                answer.finish(display_text(run.output))
            if run.state != "failed":  # Then its error names the branches.
                progress.warn_of_missing()
            if not (run.state == "paused" and on_terminal() and (text := _ask(run.messages[-1]))):
                break
            message = Message(text, in_reply_to=run.messages[-1].id)
            run = await service.answer(LOCAL, run.id, message, streams=streams)
        if run.output is None:
            return run, []
        events, _ = await service.events(run)
        return run, list(verdicts(find_fan_outs(graph_model_of(graph)), events, run.output))


def _ask(question: Message) -> str:
    """The answer, or "" at the end of input."""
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


def show_ending(
    run: Run,
    decided: list[str],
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
    for line in () if as_json else decided:
        err.print(line, style="dim")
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


def _show_json(run: Run, fields: dict[str, object]) -> None:
    usage = fields.get("usage", as_report(run.usage))  # A flow may have a key of that name.
    show_json({**fields, "thread_id": run.context_id, "usage": usage})
