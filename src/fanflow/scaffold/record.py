"""The record, `.fanflow.json`: a project's answers and its unedited files, as last rendered.

`flow update` uses those files as the base of its three-way merge.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path, PureWindowsPath

from packaging.version import InvalidVersion, Version

from fanflow.errors import FlowError
from fanflow.keys import is_variable_name
from fanflow.project import DEFAULT_PACKAGE, RECORD
from fanflow.providers import PROVIDERS
from fanflow.scaffold.answers import Answers
from fanflow.scaffold.branch_kinds import KINDS
from fanflow.scaffold.catalog import DEFAULT_MERGE, MERGES, TEMPLATES
from fanflow.scaffold.changes import Change, encode_like, read
from fanflow.scaffold.versions import this_version

FORMAT = 2

_RESTORE = f"restore it from git, as with `git checkout HEAD -- {RECORD}`"
_UPGRADE = "use a newer fanflow"
_OMITTED_DEFAULTS = {
    **dict.fromkeys(("base_url", "key_env", "instructions", "mcp", "tool", "merge_with")),
    **dict.fromkeys(("member", "card_id", "arbiter", "agree", "ref")),
    "asks_for_mark": True,
    **dict.fromkeys(("shares_instructions", "standby", "python"), False),
    "choices": (),
    "merge": DEFAULT_MERGE,
    "package": DEFAULT_PACKAGE,
}


@dataclass(frozen=True)
class Source:
    """The project that is this one's template, and its commit that was last merged in."""

    location: str
    """A git URL, or a path from this project's folder."""
    commit: str
    ref: str | None = None


@dataclass(frozen=True)
class Record:
    """The content of a project's `.fanflow.json`."""

    answers: Answers
    files: Mapping[str, str]
    version: Version | None
    """The fanflow that rendered the files. None in format 1, which did not record it."""
    source: Source | None = None

    def to_bytes(self) -> bytes:
        # Each line of a file is one line of JSON, so that git can compare and merge records.
        files = {path: self.files[path].split("\n") for path in sorted(self.files)}
        # A record in format 1 has no version, and stays in that format until `flow update`.
        head = {"format": FORMAT, "version": str(self.version)} if self.version else {"format": 1}
        source = self.source
        stored = {
            **head,
            **({"source": asdict(source, dict_factory=_without_defaults)} if source else {}),
            "answers": asdict(self.answers, dict_factory=_without_defaults),
            "files": files,
        }
        return f"{json.dumps(stored, indent=2, ensure_ascii=False)}\n".encode()

    def as_change(self, before: bytes | None) -> Change:
        """Return the change that replaces a stored record with this one."""
        return Change(RECORD, before, encode_like(before, self.to_bytes().decode()))


def _without_defaults(fields: list[tuple[str, object]]) -> dict[str, object]:
    """Omit unset fields that later releases added, so that a record changes only where it must."""
    return {name: value for name, value in fields if (name, value) not in _OMITTED_DEFAULTS.items()}


@dataclass(frozen=True)
class _Stored:
    format: int
    answers: Answers
    files: dict[str, list[str]]
    version: str | None = None
    source: Source | None = None


def read_record(root: Path) -> Record:
    """Read and validate a project's record. Raises FlowError if it is missing, damaged or newer."""
    return parse_record(read(root, RECORD))


def parse_record(content: bytes | None) -> Record:
    """Validate the content of a record, which is None if there is no such file."""
    if content is None:
        raise _record_error("there is no record of how this project was created", _RESTORE)
    stored = _parse(content)
    _check(stored)
    files = {path: "\n".join(lines) for path, lines in stored.files.items()}
    version = Version(stored.version) if stored.version else None
    return Record(stored.answers, files, version, stored.source)


def _parse(content: bytes) -> _Stored:
    from pydantic import TypeAdapter, ValidationError

    try:
        stored = json.loads(content.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        raise _record_error(
            f"the record is not JSON: {error.msg}", _RESTORE, error.lineno
        ) from None
    except UnicodeDecodeError:
        raise _record_error("the record is not UTF-8", _RESTORE) from None
    _check_not_newer(stored)
    try:
        return TypeAdapter(_Stored).validate_python(stored, extra="forbid")
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "its top"
        if first["type"] == "unexpected_keyword_argument":  # Saving would drop that field.
            raise _record_error(
                f"this fanflow does not know the record's {field}", _UPGRADE
            ) from None
        raise _record_error(f"the record is damaged at {field}: {first['msg']}", _RESTORE) from None


def _check_not_newer(stored: object) -> None:
    match stored:
        case {"format": int(newer)} if newer > FORMAT:
            raise _record_error(
                f"the record has format {newer}, and this fanflow reads {FORMAT}", _UPGRADE
            )
        case {"version": str(text)}:
            try:
                version = Version(text)
            except InvalidVersion:
                raise _record_error(
                    "the record has a `version` that is not valid", _RESTORE
                ) from None
            if version > this_version():
                raise _record_error(
                    f"the project is from fanflow {version}, and this is {this_version()}",
                    "use the project's own copy, as `uv run flow …`, or a newer one",
                )


def _check(stored: _Stored) -> None:
    answers = stored.answers
    if answers.template not in TEMPLATES:
        raise _record_error(f'this fanflow has no template "{answers.template}"', _UPGRADE)
    if answers.merge not in MERGES:
        raise _record_error(f'this fanflow has no merge "{answers.merge}"', _UPGRADE)
    if MERGES[answers.merge].writer and not answers.merge_with:
        raise _record_error("the record has no agent or model for its merge", _RESTORE)
    if not answers.package.isidentifier():
        raise _record_error("the record has a `package` that is not a package's name", _RESTORE)
    if not answers.branches:
        raise _record_error("the record has no branches", _RESTORE)
    for branch in filter(None, (*answers.branches, answers.merge_with)):
        if not any(kind.callee(branch) for kind in KINDS):
            raise _record_error(f'the record has no agent or model for "{branch.name}"', _RESTORE)
    for variable in (answers.key_env, *(each.key_env for each in answers.branches)):
        if not (variable is None or is_variable_name(variable)):
            raise _record_error(
                "the record has a `key_env` that is not a variable's name", _RESTORE
            )
    for provider in filter(None, (answers.provider, *(each.provider for each in answers.branches))):
        if provider not in PROVIDERS:
            raise _record_error(f'this fanflow has no provider "{provider}"', _UPGRADE)
    for path in filter(leaves_project, stored.files):
        raise _record_error(f"the record names {path}, outside the project", _RESTORE)


def leaves_project(path: str) -> bool:
    """Return whether a path could lead out of a project's folder, or into git's, on any system."""
    parsed = PureWindowsPath(path)  # It parses both kinds of slash, and drives.
    # Windows and macOS take all of these spellings for `..` or `.git`.
    names = {re.sub(r"[^!-~]", "", part).lower().rstrip(".") for part in parsed.parts}
    has_dots = any(not part.strip(". ") for part in parsed.parts)
    return bool(parsed.anchor or ":" in path or has_dots or names & {".git", "git~1"})


def _record_error(message: str, hint: str, line: int | None = None) -> FlowError:
    at = f"{RECORD}:{line}" if line else RECORD
    return FlowError(message, code="BAD_RECORD", hint=hint, at=at)
