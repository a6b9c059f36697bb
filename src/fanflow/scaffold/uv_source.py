"""fanflow's line in `[tool.uv.sources]`. Without it, uv would lock an absolute path.

It is not merged like the rest of the file, as `uv add` may have begun that table already.
"""

import re
import tomllib
from contextlib import suppress

from fanflow.scaffold.code import quoted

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
