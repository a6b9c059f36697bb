"""One run at the command line: its questions to whoever is there, and how it ended."""

import json
import secrets
import shlex
import signal

from fanflow.calls.quoting import harmless
from fanflow.cli.console import err, on_terminal, out
from fanflow.cli.progress import Progress
from fanflow.errors import FlowError, Problem, UsageError
from fanflow.runs.invoke import BuildGraph, load_flow
from fanflow.runs.run import LOCAL, LONGEST_ID, Message, Run, is_id
from fanflow.runs.service import open_service
from fanflow.settings import Settings
from fanflow.state.merging import as_result


async def converse(
    build_graph: BuildGraph, settings: Settings, text: str, thread: str | None
) -> Run:
    if thread is not None and not is_id(thread):
        raise UsageError(f"--thread takes 1 to {LONGEST_ID} printable characters")
    graph = await load_flow(build_graph, settings)
    thread, progress = thread or secrets.token_hex(6), Progress(graph)
    here = settings.model_copy(update={"temporal_address": None})
    async with open_service(graph, here, progress.note) as service:
        await service.remove_expired()
        while True:
            with progress.showing():
                run = await service.finish(await service.say(LOCAL, Message(text), thread))
            if run.state != "failed":  # Then its error names the branches.
                progress.warn_of_missing()
            if not (run.state == "paused" and on_terminal() and (text := _ask(run.messages[-1]))):
                return run


def _ask(question: Message) -> str:
    """The answer, or "" at the end of input."""
    err.print(harmless(question.text), style="bold")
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
