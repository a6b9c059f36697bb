"""The answer of `flow run`: its text as it comes, and its files."""

import mimetypes
import re
from base64 import b64decode
from itertools import count
from pathlib import Path, PureWindowsPath

from rich.console import Console
from rich.filesize import decimal

from fanflow.calls.sanitize import harmless
from fanflow.cli.console import err
from fanflow.errors import FlowError
from fanflow.state.attachments import File, name_of, size_of

LONGEST_STEM, LONGEST_SUFFIX = 50, 10  # Characters, of up to four bytes each.


class AnswerText:
    """It holds on to standard output, from which a node's `print` is later turned away."""

    def __init__(self, out: Console) -> None:
        self.is_on_terminal, self._file = out.is_terminal, out.file
        self._shown = ""

    def add(self, chunk: str) -> None:
        self._shown += (chunk := harmless(chunk))
        self._write(chunk)

    def finish(self, text: str) -> None:
        """All of it again, if the node made something else of what it had streamed."""
        text = harmless(text) if self.is_on_terminal else text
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
        name = harmless(name_of(file)).replace("\n", " ")
        if "base64" not in file:
            link = harmless(file["url"]).replace("\n", " ")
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
    return "_" * bool(is_device) + path.stem[:LONGEST_STEM], path.suffix[:LONGEST_SUFFIX]
