"""Opens the project's recorded replies, and keeps track of a `--fresh` run that was stopped."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path

from fanflow.calls.recording.file import Recording
from fanflow.log import log

REPLIES = Path(".flow", "eval", "replies.jsonl")
_UNFINISHED = REPLIES.with_name("unfinished-fresh.json")


def open_replies(*, fresh: bool, offline: bool) -> Recording:
    """Open the project's recording.

    Unless it is `offline`, a run continues an unfinished `--fresh` one, so that old and new replies
    are not mixed.
    """
    run = _unfinished_run()
    if run and (run.is_latest or not fresh):
        run = replace(run, is_latest=fresh)
        _warn_of(run, offline=offline)
    elif fresh:
        size = REPLIES.stat().st_size if REPLIES.is_file() else 0
        run = _FreshRun(size, f"{datetime.now():%Y-%m-%d %H:%M}")
    read_only = offline and not os.access(REPLIES, os.W_OK)
    since = run.since if run and not offline else 0
    recording = Recording(REPLIES, since=since, read_only=read_only)
    if not read_only:
        recording.check_writable()
        _save(run)
    return recording


def finish_fresh_run(recording: Recording) -> None:
    """End a `--fresh` run, and delete the outdated replies that it failed to replace.

    The next run then sends those requests again.
    """
    recording.delete_outdated()
    _save(None)


@dataclass(frozen=True)
class _FreshRun:
    """A `--fresh` run that has not yet replaced all the replies. It is stored as JSON."""

    since: int
    """The recording's size in bytes when the run began. The entries before that are outdated."""
    began: str
    is_latest: bool = True
    """False once a run without `--fresh` has followed it. The next `--fresh` then starts over."""


def _unfinished_run() -> _FreshRun | None:
    with suppress(OSError, ValueError, TypeError):
        run = _FreshRun(**json.loads(_UNFINISHED.read_bytes()))
        return run if run.since <= REPLIES.stat().st_size else None
    return None


def _save(run: _FreshRun | None) -> None:
    if run:
        _UNFINISHED.write_text(json.dumps(asdict(run)))
    else:
        _UNFINISHED.unlink(missing_ok=True)


def _warn_of(run: _FreshRun, *, offline: bool) -> None:
    outcome = f"this run goes on with it. To drop it, delete {_UNFINISHED}"
    if offline:
        outcome = "some of these replies may be from before it"
    log.warning("the --fresh run of %s did not finish, so %s", run.began, outcome)
