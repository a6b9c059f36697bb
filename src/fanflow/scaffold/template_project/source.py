"""Reading the committed files of a template project, from a folder or a git URL."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit
from urllib.request import url2pathname

from fanflow.errors import FlowError, UsageError
from fanflow.project import RECORD
from fanflow.scaffold import git
from fanflow.scaffold.record import Source, leaves_project, parse_record
from fanflow.scaffold.template_project.edits import TemplateProject
from fanflow.urls import holds_secret

MAX_BYTES = 100_000_000
MAX_FILES = 10_000

_URL = re.compile(
    r"(?P<url>((https?|ssh|git)://[^/]+/|[\w.-]+@\w[\w.-]*:)[^@]+)(@(?P<ref>.+))?", re.IGNORECASE
)
_LOGIN = re.compile(r"(?!ssh://[\w.-]+@)\w+://[^/]*@", re.IGNORECASE)
# Secrets, stored runs, and what belongs to the template's own name and copy of fanflow.
_LEFT_OUT = re.compile(
    r"(.*/)?(\.env(?!\.example$)[^/]*|[^/]*\.env|\.flow/.*)"
    r"|uv\.lock|\.gitmodules|vendor/fanflow-[^/]*\.whl",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class Location:
    """Where a template project is: a URL or a folder, and the branch, tag or commit to take."""

    place: str | Path
    ref: str | None = None

    @classmethod
    def parse(cls, typed: str, *, start: Path = Path()) -> Self:
        """Read `PATH|GIT_URL[@REF]`. A relative path begins at `start`."""
        text = re.sub(r"^git\+(?=\w+://)", "", typed.strip())
        if _LOGIN.match(text) or holds_secret(re.sub(r"^ssh://[\w.-]+@", "ssh://", text)):
            raise UsageError(
                "the template's URL holds a login or a key, which would be committed",
                hint="leave it out, and let git's credential helper or an SSH key supply it",
            )
        if found := _URL.fullmatch(text):
            return cls(found["url"], found["ref"])
        if text.startswith("file://"):
            text = url2pathname(urlsplit(text).path)
        elif "://" in text:
            hint = "give a folder, or a git URL that begins with https:// or ssh://"
            raise UsageError("the template's URL is not one that can be cloned", hint=hint)
        path, at, ref = text.rpartition("@")
        if not at or os.path.isdir(start / text):  # noqa: PTH112  Path.is_dir may raise.
            path, ref = text, ""
        return cls(Path(os.path.normpath(start / os.path.expanduser(path))), ref or None)  # noqa: PTH111

    def as_source(self, commit: str, project: Path) -> Source:
        """Return what a project records of it, which has no absolute path."""
        if isinstance(self.place, str):
            return Source(self.place, commit, self.ref)
        path = os.path.relpath(os.path.realpath(self.place), os.path.realpath(project))
        return Source(Path(path).as_posix(), commit, self.ref)

    @contextmanager
    def opened(self, hint: str) -> Iterator["Repository"]:
        """Yield its repository. An error in reading it names the template, and gets `hint`."""
        try:
            if isinstance(self.place, Path) and not os.path.isdir(self.place):  # noqa: PTH112
                raise FlowError("there is no such folder")
            is_url = isinstance(self.place, str)
            with git.cloned(str(self.place)) if is_url else nullcontext(Path(self.place)) as folder:
                yield Repository(folder, self.ref)
        except FlowError as error:
            message = f"the template {self.place} cannot be read: {error}"
            hint = error.hint if error.hint and error.code != "BAD_RECORD" else hint
            raise FlowError(message, code="BAD_TEMPLATE", hint=hint) from None


@dataclass(frozen=True)
class Repository:
    """The git repository of a template project. `folder` may be one of its subfolders."""

    folder: Path
    ref: str | None

    def latest(self) -> TemplateProject:
        """Return the project at the ref."""
        if project := self.at(self.ref):
            return project
        if self.ref:
            raise FlowError(f'it has no branch, tag or commit "{self.ref}"')
        hint = "only committed files are taken: commit it, or name its branch as in PATH@main"
        raise FlowError("it has no commit", hint=hint)

    def at(self, ref: str | None) -> TemplateProject | None:
        """Return the project at a commit, or None if the repository has no such commit."""
        if not (commit := git.commit_at(self.folder, ref)):
            return None
        entries = [
            e for e in git.entries_at(self.folder, commit) if not _LEFT_OUT.fullmatch(e.path)
        ]
        _check(entries)
        contents = git.contents_of(self.folder, [e for e in entries if e.mode != git.SUBMODULE])
        links = {e.path: os.fsdecode(contents.pop(e.path)) for e in entries if e.mode == git.LINK}
        # A link to one of its own files becomes a copy, so that none can lead out of a project.
        targets = {p: posixpath.normpath(posixpath.join(p, "..", to)) for p, to in links.items()}
        contents |= {path: contents[to] for path, to in targets.items() if to in contents}
        if RECORD not in contents:
            hint = "give the folder or repository of a project that `flow new` made, and commit it"
            raise FlowError(f"it has no committed {RECORD}", hint=hint)
        return TemplateProject(
            commit=commit,
            record=parse_record(contents.pop(RECORD)),
            files=contents,
            executables={each.path for each in entries if each.mode == git.EXECUTABLE},
            left_out=[e.path for e in entries if e.path not in contents and e.path != RECORD],
        )


def _check(entries: list[git.Entry]) -> None:
    if len(entries) > MAX_FILES or sum(each.size for each in entries) > MAX_BYTES:
        message = f"it has over {MAX_FILES:,} files or {MAX_BYTES // 10**6} MB"
        raise FlowError(message, hint="keep large data out of the template's commits")
    for each in entries:
        if leaves_project(each.path):
            hint = "remove or rename that file in the template"
            raise FlowError(f"its path {each.path!r} could lead out of the project", hint=hint)
