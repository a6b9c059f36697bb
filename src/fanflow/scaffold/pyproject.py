"""Reading and editing a pyproject.toml. Edits keep its comments, line endings and BOM."""

import re
import tomllib
from codecs import BOM_UTF8
from collections.abc import Callable, MutableMapping
from contextlib import suppress
from typing import Any

from fanflow.scaffold.changes import CannotEdit

PYPROJECT = "pyproject.toml"
_SOURCES = ("tool", "uv", "sources")

Table = MutableMapping[str, Any]


def parse(content: bytes) -> Table:
    """Return the file's data. Raises CannotEdit if it is not valid TOML."""
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise CannotEdit("the file is not UTF-8", at=PYPROJECT, hint="save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        hint = "nothing was changed; correct the file, and run the command again"
        raise CannotEdit(f"the file is not valid TOML: {error}", at=PYPROJECT, hint=hint) from None


def edited(content: bytes, edit: Callable[[Table], object]) -> bytes:
    """Return the file after `edit` has changed its data in place.

    `edit` runs twice: on plain data, and on tomlkit's document. If the results differ, CannotEdit
    is raised, because tomlkit can misplace a table that is added under a dotted key.
    """
    expected = parse(content)
    edit(expected)
    if expected == parse(content):
        return content
    import tomlkit  # Slow to import, and most commands edit no TOML.

    is_crlf = content.count(b"\r\n") == content.count(b"\n") > 0
    text = content.decode("utf-8-sig").replace("\r\n" if is_crlf else "\n", "\n")
    with suppress(tomlkit.exceptions.TOMLKitError, ValueError):
        document = tomlkit.parse(text)
        edit(document)
        # A table that is added or removed at the end must not leave a blank line there.
        text = document.as_string().rstrip("\r\n") + text[len(text.rstrip("\r\n")) :]
        if tomllib.loads(text) == expected:
            encoding = "utf-8-sig" if content.startswith(BOM_UTF8) else "utf-8"
            return text.replace("\n", "\r\n" if is_crlf else "\n").encode(encoding)
    raise CannotEdit("the file's layout cannot be edited safely", at=PYPROJECT)


def value_at(data: Any, *keys: str) -> Any:
    """Return the value at a path of keys, or None if there is none."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def list_at(data: Table, *keys: str) -> list[Any]:
    """Return the array at a path of keys, or an empty list if there is none."""
    found = value_at(data, *keys)
    return found if isinstance(found, list) else []


def set_default(data: Any, *keys: str, default: Table | list[Any]) -> Any:
    """Return the table or array at a path of keys, after adding `default` if there is none."""
    for key, empty in zip(keys, [*({} for _ in keys[1:]), default], strict=True):
        if key not in data:
            data[key] = empty
        data = data[key]
        if not isinstance(data, type(empty)):
            raise CannotEdit(f"`{key}` has a value of the wrong type", at=PYPROJECT)
    return data


def requirement_name(requirement: str) -> str:
    """Return the normalised name of the package that a requirement is for."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def source_in(content: bytes) -> str | None:
    """Return fanflow's path in `[tool.uv.sources]`, or None if it has none or the file is bad."""
    with suppress(CannotEdit):
        if isinstance(path := value_at(parse(content), *_SOURCES, "fanflow", "path"), str):
            return path
    return None


def with_source(content: bytes, path: str | None) -> bytes:
    """Set fanflow's path in `[tool.uv.sources]`, or with None, remove its entry."""
    if path is None:
        return edited(content, _remove_source)
    if source_in(content) == path:
        return content
    return edited(content, lambda data: _set_source(data, path))


def _set_source(data: Table, path: str) -> None:
    import tomlkit

    is_new = value_at(data, *_SOURCES) is None
    sources = set_default(data, *_SOURCES, default={})
    sources["fanflow"] = tomlkit.value(f"{{ path = {tomlkit.string(path).as_string()} }}")
    if is_new and isinstance(sources, tomlkit.items.Table):
        sources.add(tomlkit.nl())  # tomlkit leaves no blank line before the next table.


def _remove_source(data: Table) -> None:
    if value_at(data, *_SOURCES, "fanflow") is not None:
        del data["tool"]["uv"]["sources"]["fanflow"]
        if not value_at(data, *_SOURCES):
            data["tool"]["uv"].pop("sources", None)
