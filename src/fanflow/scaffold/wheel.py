"""A wheel of the fanflow that is running, made from its installed files."""

import csv
import hashlib
import io
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from fanflow.scaffold.catalog import PACKAGE_ROOT, TEMPLATE_ROOT

_METADATA = ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE")


class Wheel(NamedTuple):
    """A wheel's file name and content."""

    name: str
    content: bytes


def this_wheel() -> Wheel:
    """Pack the installed files of the running fanflow as a wheel.

    Its source folder or wheel may be long gone, and a real build would take seconds and need the
    network.
    """
    installed = distribution("fanflow")
    stem = f"fanflow-{installed.version}"
    files = {
        **dict(_files_in(PACKAGE_ROOT, "fanflow")),
        **dict(_files_in(TEMPLATE_ROOT, "fanflow/templates")),
        **{
            f"{stem}.dist-info/{name}": text.encode()
            for name in _METADATA
            if (text := installed.read_text(name))
        },
    }
    record = f"{stem}.dist-info/RECORD"
    files = dict(sorted(files.items(), key=lambda file: (".dist-info/" in file[0], file[0])))
    files[record] = _record_of(files, record)
    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        for name, data in files.items():
            entry = ZipInfo(name)  # The default date is fixed, so the wheel is reproducible.
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, ZIP_DEFLATED)
    return Wheel(f"{stem}-py3-none-any.whl", content.getvalue())


def have_same_files(one: bytes, other: bytes) -> bool:
    """Whether two wheels hold the same files, however they were compressed."""
    try:
        return _checksums(one) == _checksums(other)
    except BadZipFile:
        return False


def _files_in(folder: Path, prefix: str) -> Iterator[tuple[str, bytes]]:
    for path in folder.iterdir():
        # In a checkout, hidden files that are not templates belong to an editor or the developer.
        is_hidden = path.name.startswith(".") and path.is_file() and path.suffix != ".jinja"
        if path.is_dir() and path.name != "__pycache__":
            yield from _files_in(path, f"{prefix}/{path.name}")
        elif path.is_file() and not is_hidden:
            yield f"{prefix}/{path.name}", path.read_bytes()


def _record_of(files: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, data in files.items():
        digest = urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        rows.writerow([name, f"sha256={digest}", len(data)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()


def _checksums(wheel: bytes) -> dict[str, int]:
    entries = ZipFile(io.BytesIO(wheel)).infolist()
    return {each.filename: each.CRC for each in entries if not each.filename.endswith("/RECORD")}
