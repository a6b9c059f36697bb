"""What `flow run` prints: progress, the answer and its files, and how fan-outs were decided."""

import mimetypes
import re
import time
from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path, PureWindowsPath
from typing import Any

from rich.console import Console, Group
from rich.filesize import decimal
from rich.live import Live
from rich.text import Text

from fanflow.calls.sanitize import strip_control_characters
from fanflow.cli.console import err, show_problem
from fanflow.engine.flow_graph import FlowGraph, graph_model_of
from fanflow.errors import FlowError, Problem
from fanflow.events import BranchEvent, Chunk, Event, NodeEvent, TimedEvent
from fanflow.graph.fan_outs import FanOut, find_fan_outs
from fanflow.merges.vote_result import VoteResult, list_names
from fanflow.state.attachments import File, file_name_of, file_size_of

# The limits on a saved file's name, in characters, each of which may take four bytes.
MAX_STEM_LENGTH, MAX_SUFFIX_LENGTH = 50, 10
MAX_LINES = 10
COLOURS = {"ok": "green", "running": "cyan", "failed": "red", "timeout": "red", "skipped": "dim"}


class AnswerText:
    """Prints the answer's text, whole or as it is streamed.

    It keeps the real standard output, which is redirected during the run to catch a node's `print`.
    """

    def __init__(self, out: Console) -> None:
        self.is_on_terminal, self._file = out.is_terminal, out.file
        self._shown = ""

    def add(self, chunk: str) -> None:
        """Print the next streamed piece of the answer."""
        self._shown += (chunk := strip_control_characters(chunk))
        self._write(chunk)

    def finish(self, text: str) -> None:
        """Print the rest of the final text, or all of it if it differs from what was streamed."""
        text = strip_control_characters(text) if self.is_on_terminal else text
        if not text.startswith(self._shown):
            self.break_off()
            self._write("\n")
        self._write(f"{text.removeprefix(self._shown)}\n")
        self._shown = ""

    def break_off(self) -> None:
        """End the line of a streamed answer that will not be completed."""
        if self._shown:
            self._write("\n")
        self._shown = ""

    def _write(self, text: str) -> None:
        print(text, end="", file=self._file, flush=True)  # Rich would turn its tabs into spaces.


class Progress:
    """Shows a line with the status and time of each branch, and of each node outside them."""

    def __init__(self, graph: FlowGraph, answer: AnswerText) -> None:
        model = graph_model_of(graph)
        self._in_branches = {name for fan in find_fan_outs(model) for name in fan.members}
        self._width = max(map(len, model.by_name), default=0)
        self._started: dict[str, float] = {}
        self._missing: dict[str, BranchEvent] = {}
        self._answer = answer
        self._live = ExitStack()
        self._is_answering = False

    @contextmanager
    def showing(self) -> Iterator[None]:
        """Keep a live list of what is running on the terminal, during the block."""
        live = Live(
            console=err, get_renderable=self._running, transient=True, refresh_per_second=10
        )
        self._is_answering = False
        with self._live:
            if err.is_terminal:
                self._live.enter_context(live)
            yield
        self._started.clear()

    def note(self, event: Event) -> None:
        """Update the display with one of the run's events."""
        if isinstance(event, Chunk):
            self._live.close()  # The live list would be drawn over the answer.
            self._is_answering = True
            self._answer.add(event.text)
        elif isinstance(event, BranchEvent):
            self._missing.pop(event.source, None)  # A later pass of a loop may succeed.
            if event.status in ("failed", "timeout"):
                self._missing[event.source] = event
            self._show(event.source, event.status)
        elif isinstance(event, NodeEvent) and event.node not in self._in_branches:
            self._show(event.name, event.status)

    def warn_of_missing(self) -> None:
        """Warn of each branch that failed or timed out since the last call."""
        missing, self._missing = list(self._missing.values()), {}
        for each in missing[:MAX_LINES]:
            reason = strip_control_characters(each.error or each.status)
            message = f'no answer from "{each.source}": {reason}'
            show_problem(Problem("BRANCH_FAILED", message, each.hint, each.at, "warning"))
        if missing[MAX_LINES:]:
            message = f"no answer from {len(missing) - MAX_LINES} more branches"
            show_problem(Problem("BRANCH_FAILED", message, severity="warning"))

    def _show(self, name: str, status: str) -> None:
        if status == "running":
            self._started[name] = time.monotonic()
        else:
            started = self._started.pop(name, time.monotonic())
            if err.is_terminal and not self._is_answering:
                err.print(self._line(name, status, started))

    def _running(self) -> Group:
        running = list(self._started.items())  # A copy, as this runs in the display's thread.
        lines = [self._line(name, "running", started) for name, started in running[:MAX_LINES]]
        if running[MAX_LINES:]:
            lines.append(Text(f"and {len(running) - MAX_LINES} more", "dim"))
        return Group(*lines)

    def _line(self, name: str, status: str, started: float) -> Text:
        return Text.assemble(
            (f"{status:<10}", COLOURS.get(status, "yellow")),
            f"{name:<{self._width + 4}}",
            (f"{time.monotonic() - started:6.2f} s", "dim"),
        )


def show_files(files: list[File], folder: Path | None) -> None:
    """List the answer's files, and save them in `folder` if one is given."""
    for file in files:
        name = strip_control_characters(file_name_of(file)).replace("\n", " ")
        if "base64" not in file:
            link = strip_control_characters(file["url"]).replace("\n", " ")
            err.print(f"Link: {link}" if name == link else f"Link: {name}, at {link}")
        elif folder:
            err.print(f"Saved: {_save(file, folder)}")
        else:
            err.print(f"File: {name}, {decimal(file_size_of(file))}")
    if not folder and any("base64" in file for file in files):
        err.print("To save files, add --out DIR.", style="dim")


def verdicts(
    fans: Sequence[FanOut], events: Sequence[TimedEvent], output: Mapping[str, Any]
) -> Iterator[str]:
    """Yield a line for each fan-out that was decided by a vote, or could have stopped early.

    Only the vote in the run's output is known. It belongs to the fan-out that has its voters.
    """
    vote = VoteResult.read(output.get("output_data"))
    ended = {e.event.source: e.event.status for e in events if isinstance(e.event, BranchEvent)}
    for fan in fans:
        statuses = {name: ended[name] for name in ended if name.partition("[")[0] in fan.branches}
        answered, cancelled, skipped = (
            [name for name in statuses if statuses[name] == status]
            for status in ("ok", "cancelled", "skipped")
        )
        if vote and statuses and all(name in statuses for name in vote.voters):
            line = vote.explain()
        elif answered and (fan.standbys or fan.policy.first or fan.policy.until):
            line = f"Answered{' first' if fan.policy.first else ''}: {list_names(answered)}."
        else:
            continue
        for label, names in (("Cancelled", cancelled), ("Skipped", skipped)):
            line += f" {label}: {list_names(names)}." if names else ""
        yield strip_control_characters(line)


def warnings_in(output: Mapping[str, Any]) -> list[str]:
    """Return the warnings in an output's data, apart from a vote's, which its line tells."""
    match data := output.get("output_data"):
        case {"warnings": list(warnings)} if not VoteResult.read(data):
            return [strip_control_characters(e) for e in warnings[:MAX_LINES] if isinstance(e, str)]
    return []


def _save(file: File, folder: Path) -> Path:
    """Save a file under an unused name, so that no file is replaced and no link is followed."""
    stem, suffix = _safe_name(file)
    names = (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in count(1))
    try:
        content = b64decode(file["base64"])
        folder.mkdir(parents=True, exist_ok=True)
        path = next(path for path in map(folder.joinpath, names) if not _is_taken(path))
        with path.open("xb") as opened:
            opened.write(content)
    except (OSError, ValueError) as error:
        message = f"cannot save {stem}{suffix} in {folder}: {getattr(error, 'strerror', error)}"
        raise FlowError(message, code="WRITE_FAILED", hint="give another --out") from None
    return path


def _is_taken(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _safe_name(file: File) -> tuple[str, str]:
    """Return a stem and a suffix that no system reads as a path, a device or a hidden file."""
    last = re.split(r"[/\\]", file.get("filename", ""))[-1]
    name = "".join(each if each.isprintable() and each not in '<>:"|?*' else "_" for each in last)
    if not (name := name.strip(". ")):
        name = f"file{mimetypes.guess_extension(file.get('media_type', '')) or ''}"
    path = PureWindowsPath(name)
    is_device = re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", name)
    return "_" * bool(is_device) + path.stem[:MAX_STEM_LENGTH], path.suffix[:MAX_SUFFIX_LENGTH]
