"""One turn at the command line, with the flow's questions put to whoever is there."""

import secrets
import signal

from fanflow.cli.answers import harmless
from fanflow.cli.console import err, on_terminal
from fanflow.cli.progress import Progress
from fanflow.errors import UsageError
from fanflow.runs.invoke import BuildGraph, load_flow
from fanflow.runs.retention import remove_expired
from fanflow.runs.run import LOCAL, LONGEST_ID, Message, Run, is_id, thread_of
from fanflow.runs.runner import Runner
from fanflow.runs.store.run_table import Selection
from fanflow.runs.store.storage import Storage, open_storage
from fanflow.settings import Settings


async def converse(
    build_graph: BuildGraph, settings: Settings, text: str, thread: str | None
) -> Run:
    if thread is not None and not is_id(thread):
        raise UsageError(f"--thread takes 1 to {LONGEST_ID} printable characters")
    graph = await load_flow(build_graph, settings)
    thread, progress = thread or secrets.token_hex(6), Progress(graph)
    async with open_storage(settings) as storage:
        if settings.retention_days:
            await remove_expired(storage, settings.retention_days)
        runner = Runner(graph, storage, progress.note)
        while True:
            with progress.showing():
                run = await runner.finish(await _send(storage, thread, Message(text)))
            if run.state != "failed":  # Then its error names the branches.
                progress.warn_of_missing()
            if not (run.state == "paused" and on_terminal() and (text := _ask(run.messages[-1]))):
                return run


async def _send(storage: Storage, thread: str, message: Message) -> Run:
    """Answer the conversation's open question if it has one, or else start a turn."""
    holder = storage.database.holder
    paused = Selection(LOCAL, thread_of(LOCAL, thread), ["paused"])
    for run in await storage.runs.newest(paused, 1):
        if answered := await storage.runs.save(run.answered(message, holder=holder)):
            return answered
    run = Run(caller=LOCAL, context_id=thread, messages=[message], holder=holder)
    return await storage.runs.add(run)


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
