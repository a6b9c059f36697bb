"""The compiled form of a graph file: its fields as JSON, with the defaults filled in.

JSON is valid YAML, so one reader opens both forms. Every release must open every earlier version.
"""

import json
import re
from pathlib import Path
from typing import Any

from fanflow.errors import FlowError, InvalidGraph, Problem
from fanflow.graphfile.format.document import INVALID_FILE, Document
from fanflow.graphfile.format.fields import GraphFile

FORMAT_VERSION = 1

# JSON does not escape these characters, but YAML rejects them or reads them as line breaks.
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def write_compiled(file: GraphFile, path: Path) -> None:
    """Write a graph's compiled form to `path`, unless it would be too large to read back."""
    text = compiled_text(file)
    try:
        Document(text, str(path))
    except InvalidGraph:
        message = "with aliases expanded and defaults added, the graph is too large to be read back"
        raise FlowError(message, code=INVALID_FILE, hint="load the YAML file itself") from None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    except OSError as error:
        message = f"cannot write {path}: {error.strerror}"
        raise FlowError(message, code="WRITE_FAILED", hint="give another --out") from None


def compiled_text(file: GraphFile) -> str:
    """Return a graph's compiled form. The same graph always gives the same text."""
    fields = file.model_dump(mode="json", by_alias=True, exclude_none=True)
    text = json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=2, ensure_ascii=False)
    return _UNSAFE_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def without_version(data: dict[str, Any], document: Document) -> dict[str, Any]:
    """Return a file's data without `format_version`. Raise InvalidGraph for an unknown version."""
    version = data.get("format_version", str(FORMAT_VERSION))
    if version != str(FORMAT_VERSION):
        message = f"the file has format version {version}, and this fanflow reads {FORMAT_VERSION}"
        hint = "upgrade fanflow, or compile the YAML file again with this one"
        raise InvalidGraph([Problem(INVALID_FILE, message, hint, document.at("format_version"))])
    return {key: value for key, value in data.items() if key != "format_version"}
