"""The answer of `flow run`: its text as it comes, and its files.

A line for each branch, and for each node outside the branches, with the time that it took.

How a run's fan-outs were decided, in a line each.
"""

import json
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
from fanflow.graph.model import arbiter_of
from fanflow.merges.vote import winning_key
from fanflow.state.attachments import File, name_of, size_of

MAX_STEM_LENGTH, MAX_SUFFIX_LENGTH = 50, 10  # Characters, of up to four bytes each.


class AnswerText:
    """It holds on to standard output, from which a node's `print` is later turned away."""

    def __init__(self, out: Console) -> None:
        self.is_on_terminal, self._file = out.is_terminal, out.file
        self._shown = ""

    def add(self, chunk: str) -> None:
        self._shown += (chunk := strip_control_characters(chunk))
        self._write(chunk)

    def finish(self, text: str) -> None:
        """All of it again, if the node made something else of what it had streamed."""
        text = strip_control_characters(text) if self.is_on_terminal else text
        if not text.startswith(self._shown):
            self.break_off()
            self._write("\n")
        self._write(f"{text.removeprefix(self._shown)}\n")
        self._shown = ""

    def break_off(self) -> None:
        if self._shown:
            self._write("\n")
        self._shown = ""

    def _write(self, text: str) -> None:
        print(text, end="", file=self._file, flush=True)  # Rich would turn its tabs into spaces.


def show_files(files: list[File], folder: Path | None) -> None:
    for file in files:
        name = strip_control_characters(name_of(file)).replace("\n", " ")
        if "base64" not in file:
            link = strip_control_characters(file["url"]).replace("\n", " ")
            err.print(f"Link: {link}" if name == link else f"Link: {name}, at {link}")
        elif folder:
            err.print(f"Saved: {_saved(file, folder)}")
        else:
            err.print(f"File: {name}, {decimal(size_of(file))}")
    if not folder and any("base64" in file for file in files):
        err.print("To save files, add --out DIR.", style="dim")


def _saved(file: File, folder: Path) -> Path:
    """Under a name that is free, so that no file is replaced and no link is followed."""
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
    """Its last part, with nothing that any system reads as a path, a device or a hidden file."""
    last = re.split(r"[/\\]", file.get("filename", ""))[-1]
    name = "".join(each if each.isprintable() and each not in '<>:"|?*' else "_" for each in last)
    if not (name := name.strip(". ")):
        name = f"file{mimetypes.guess_extension(file.get('media_type', '')) or ''}"
    path = PureWindowsPath(name)
    is_device = re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", name)
    return "_" * bool(is_device) + path.stem[:MAX_STEM_LENGTH], path.suffix[:MAX_SUFFIX_LENGTH]


MAX_NAMES = 6
MAX_BALLOT_LENGTH = 40


def _may_decide(fan: FanOut) -> bool:
    return bool(fan.standbys or fan.policy.first or fan.policy.until)


def verdicts(
    fans: Sequence[FanOut], events: Sequence[TimedEvent], output: Mapping[str, Any]
) -> Iterator[str]:
    """The ballots are those of the output, and so of the fan-out that has their branches."""
    ended = {e.event.source: e.event.status for e in events if isinstance(e.event, BranchEvent)}
    for fan in fans:
        own = {name: ended[name] for name in ended if name.partition("[")[0] in fan.branches}
        answered, cancelled, skipped = (
            [name for name in own if own[name] == status]
            for status in ("ok", "cancelled", "skipped")
        )
        how = _by_vote(output.get("output_data"), own, arbiter_of(fan.policy))
        if not how and answered and _may_decide(fan):
            how = f"{'Answered first' if fan.policy.first else 'Answered'}: {_names(answered)}."
        rest = {"Cancelled": cancelled, "Skipped": skipped}
        if how:
            yield strip_control_characters(
                " ".join([how, *(f"{k}: {_names(v)}." for k, v in rest.items() if v)])
            )


def _by_vote(data: object, branches: Mapping[str, str], arbiter: str | None) -> str:
    match data:
        case {"answer": answer, "votes": votes} if _is_vote_of(data, branches):
            piles = "; ".join(
                f"{_ballot(key)} by {_names(votes[key])}" for key in [*votes][:MAX_NAMES]
            )
            is_ruled = any(arbiter in names for names in votes.values())
            way = "the arbiter" if is_ruled else "vote"
            return f"Decided by {way}: {_ballot(answer)} ({piles})."
    return ""


def _is_vote_of(data: Any, branches: Mapping[str, str]) -> bool:
    is_vote = winning_key(data) is not None
    return is_vote and all(name in branches for names in data["votes"].values() for name in names)


def _ballot(ballot: object) -> str:
    text = ballot if isinstance(ballot, str) else json.dumps(ballot, ensure_ascii=False)
    text = " ".join(text.split())
    return f'"{text[:MAX_BALLOT_LENGTH]}{"…" * (len(text) > MAX_BALLOT_LENGTH)}"'


def _names(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMES} more" if names[MAX_NAMES:] else ""
    return ", ".join(names[:MAX_NAMES]) + more


MAX_LINES = 10
COLOURS = {"ok": "green", "running": "cyan", "failed": "red", "timeout": "red", "skipped": "dim"}


class Progress:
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
        if isinstance(event, Chunk):
            self._live.close()  # Its lines would be drawn over the answer.
            self._is_answering = True
            self._answer.add(event.text)
        elif isinstance(event, BranchEvent):
            self._missing.pop(event.source, None)  # It may do better in a later pass of a loop.
            if event.status in ("failed", "timeout"):
                self._missing[event.source] = event
            self._show(event.source, event.status)
        elif isinstance(event, NodeEvent) and event.node not in self._in_branches:
            self._show(event.name, event.status)

    def warn_of_missing(self) -> None:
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
