"""The run's artifact folder, which nothing may write outside of."""

from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from langgraph.config import get_config

from fanflow.errors import FlowError
from fanflow.graphfile.format.channels import RUN_ID
from fanflow.graphfile.format.fields import is_inner_path

DEFAULT_FOLDER = Path(".flow", "artifacts")


def folder_of(state: Mapping[str, Any]) -> Path:
    """It is made when the first file is written."""
    return Path(get_config()["configurable"].get("artifacts_dir") or DEFAULT_FOLDER / state[RUN_ID])


def artifact_name(path: str) -> str:
    """One spelling for each file, so that `./a.md` is `a.md`."""
    return PureWindowsPath(path).as_posix()


def write_artifact(folder: Path, name: str, text: str) -> None:
    hint = "give a name such as report.md"
    try:
        # The name alone cannot show that a link inside the folder leads out of it.
        if not (is_inner_path(name) and _path(folder, name).is_relative_to(folder.resolve())):
            message = f'"{name}" is not a file inside the run\'s folder'
            raise FlowError(message, code="ARTIFACT_ERROR", hint=hint)
        _path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        _path(folder, name).write_bytes(text.encode(errors="replace"))
    except OSError as error:
        message = f'cannot write the artifact "{name}": {error.strerror}'
        raise FlowError(message, code="ARTIFACT_ERROR", hint=f"check {folder}") from None


def _path(folder: Path, name: str) -> Path:
    return (folder / artifact_name(name)).resolve()
