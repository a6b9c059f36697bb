"""One run at the command line, with the flow's questions put to whoever is there."""

import secrets
import signal

from fanflow.cli.answers import harmless
from fanflow.cli.console import err, on_terminal
from fanflow.cli.progress import Progress
from fanflow.errors import UsageError
from fanflow.runs.invoke import BuildGraph, load_flow
from fanflow.runs.run import LOCAL, LONGEST_ID, Message, Run, is_id
from fanflow.runs.service import open_service
from fanflow.settings import Settings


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
