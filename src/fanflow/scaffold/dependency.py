"""How a project names fanflow among its dependencies.

fanflow is on no index, so its bare name would install a stranger's package, or nothing.

fanflow's line in `[tool.uv.sources]`. Without it, uv would lock an absolute path.

It is not merged like the rest of the file, as `uv add` may have begun that table already.
"""

import json
import re
import tomllib
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from urllib.request import url2pathname

from fanflow.errors import UsageError
from fanflow.scaffold.code import quoted
from fanflow.urls import holds_secret, without_secrets

_NAME = r"fanflow\s*(?P<extras>\[[\w\s,-]*\])?\s*"
_VERSION = r"(==|>=|<=|~=|!=|<|>)\s*\d[\w.*+!]*"
# A string in a list: neither a key's whole value, such as a description, nor inside one.
_IN_TOML = re.compile(rf"""(?<!= )(?<!\\)(["']){_NAME}(@|{_VERSION}).*?\1""")
_ROOT = "{root:uri}/"  # Hatchling's word for the project's folder, wherever it has been cloned.
_FORMS = "give a git URL such as git+https://HOST/PATH@COMMIT, a wheel's URL, or a path"


def runtime_spec(typed: str | None) -> str:
    """The requirement for what the user typed, or else for the copy that is running.

    A relative path is from the current folder: `vendor.plan_dependency` places it for a project.
    """
    spec = this_copy() if typed is None else _requirement(typed.strip())
    if spec is None:
        raise UsageError(
            "this copy of fanflow has no record of where it was installed from",
            hint=f"say where with --runtime-spec: {_FORMS}",
        )
    return spec


def this_copy() -> str | None:
    recorded = distribution("fanflow").read_text("direct_url.json")
    return requirement_for(recorded) if recorded else None


def requirement_for(direct_url_json: str) -> str:
    origin = json.loads(direct_url_json)
    url = without_secrets(origin["url"], still_usable=True).replace(" ", "%20")
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if folder := origin.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return f"fanflow @ {url}"


def is_local(spec: str) -> bool:
    return bool(re.search(r"@ (\w+\+)?file:", spec))


def local_path_in(spec: str) -> Path | None:
    """The folder or file on this machine that it names, unless that is as a git repository."""
    url = urlsplit(spec.partition(" @ ")[2])
    folder = dict(parse_qsl(url.fragment)).get("subdirectory", "")
    return Path(url2pathname(url.path), folder) if url.scheme == "file" else None


def relative_path_in(spec: str) -> str | None:
    _, found, path = spec.partition(f" @ {_ROOT}")
    return unquote(path) if found else None


def at_relative_path(spec: str, path: str) -> str:
    """With the same extras."""
    return f"{spec.partition(' @ ')[0]} @ {_ROOT}{quote(path)}"


def with_extras_of(old: str, spec: str) -> str:
    """Such as `[postgres]`, unless the new one names its own."""
    named = re.search(_NAME, old)
    if not (named and named["extras"]) or spec.startswith("fanflow["):
        return spec
    return spec.replace("fanflow", f"fanflow{named['extras']}", 1)


def requirement_in(pyproject: bytes) -> str | None:
    """None if the user has moved its source elsewhere, such as to `[tool.uv.sources]`."""
    found = _IN_TOML.search(pyproject.decode(errors="replace"))
    return found[0][1:-1] if found else None


def with_requirement(pyproject: bytes, spec: str) -> bytes:
    """Replace fanflow's requirement, keeping the extras that the user has given it."""
    text = pyproject.decode(errors="surrogateescape")
    text = _IN_TOML.sub(lambda found: quoted(with_extras_of(found[0], spec)), text)
    return text.encode(errors="surrogateescape")


def _requirement(typed: str) -> str:
    if re.fullmatch(rf"{_NAME}{_VERSION}(\s*,\s*{_VERSION})*", typed):
        return typed.replace(" ", "")  # They have put it on an index of their own.
    named = re.match(rf"{_NAME}@\s*", typed)
    location, extras = (typed[named.end() :], named["extras"] or "") if named else (typed, "")
    return f"fanflow{extras} @ {_url(location)}"


def _url(location: str) -> str:
    if holds_secret(location):
        raise UsageError(
            "--runtime-spec holds a login or a key, which would be committed with the project",
            hint="leave it out, and let git's credential helper or ~/.netrc supply it",
        )
    if re.fullmatch(r"(https?|ssh)://\S+\.git(@\S+)?", location):
        return f"git+{location}"
    if re.fullmatch(r"[a-z+]+://\S+", location):
        return location
    with suppress(OSError, RuntimeError):  # Too long for a path, or an unknown ~user.
        path = Path(location).expanduser()
        if location and (path.is_file() or (path / "pyproject.toml").is_file()):
            return path.resolve().as_uri() if path.is_absolute() else _ROOT + quote(path.as_posix())
    raise UsageError("--runtime-spec does not say where to get fanflow", hint=_FORMS)


_HEADER = r"^\[tool\.uv\.sources\][^\n]*\n"
_LINE = r"""["']?fanflow["']? *= *\{[^\n]*\n?"""
_IN_TABLE = re.compile(rf"({_HEADER}(?:(?!\[)[^\n]*\n)*?){_LINE}", re.MULTILINE)
_AS_RENDERED = re.compile(rb'\r?\n\[tool\.uv\.sources\]\r?\nfanflow = \{ path = "[^\n]*\n\Z')


def without_own_table(pyproject: bytes) -> bytes:
    """Where it is the file's last, and has nothing else."""
    return _AS_RENDERED.sub(b"", pyproject)


def with_source(pyproject: bytes, path: str | None) -> bytes:
    text = pyproject.decode(errors="surrogateescape")
    ending = "\r\n" if "\r\n" in text else "\n"
    line = f"fanflow = {{ path = {quoted(path)} }}{ending}" if path else ""
    for pattern in (_IN_TABLE, re.compile(f"({_HEADER})", re.MULTILINE)):
        if found := pattern.search(text):
            text = text[: found.end(1)] + line + text[found.end() :]
            break
    else:
        text += f"{ending}[tool.uv.sources]{ending}{line}" if path else ""
    return text.encode(errors="surrogateescape")


def source_in(pyproject: bytes) -> str | None:
    with suppress(ValueError):
        match tomllib.loads(pyproject.decode("utf-8-sig")):
            case {"tool": {"uv": {"sources": {"fanflow": {"path": str(path)}}}}}:
                return path
    return None
