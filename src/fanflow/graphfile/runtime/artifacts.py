"""Writes a graph file's artifacts, only ever inside the run's folder, and its final `output`."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from langgraph.config import get_config

from fanflow.errors import FlowError
from fanflow.graphfile.format.channels import ARTIFACTS, RUN_ID, VERDICTS, Verdict
from fanflow.graphfile.format.fields import GraphFile, is_inner_path
from fanflow.graphfile.runtime.prompts import missing_branches
from fanflow.graphfile.runtime.votes import latest_vote
from fanflow.log import log
from fanflow.state.flow_state import Update
from fanflow.state.reading import extract_latest_files, extract_latest_text

DEFAULT_FOLDER = Path(".flow", "artifacts")


def artifact_folder(state: Mapping[str, Any]) -> Path:
    """Return the run's artifact folder, which does not exist until a file is written to it."""
    return Path(get_config()["configurable"].get("artifacts_dir") or DEFAULT_FOLDER / state[RUN_ID])


def artifact_name(path: str) -> str:
    """Return an artifact's path in its normal form, so that `./a.md` is `a.md`."""
    return PureWindowsPath(path).as_posix()


def write_artifact(folder: Path, name: str, text: str) -> None:
    """Write a text file inside `folder`. Raise a FlowError if `name` leads out of it."""
    hint = "give a name such as report.md"
    try:
        # The path is resolved too, as a symbolic link in the folder may lead out of it.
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


@dataclass(frozen=True)
class FinalWork:
    """The `finalize` node, which writes the artifacts and the run's `output`."""

    file: GraphFile

    async def __call__(self, state: Mapping[str, Any]) -> Update:
        artifacts, text = dict(state[ARTIFACTS]), extract_latest_text(state)
        if name := self.file.finalize.artifact:
            text = artifacts.setdefault(artifact_name(name), text)
        for name, content in artifacts.items():
            await asyncio.to_thread(write_artifact, artifact_folder(state), name, content)
        warnings = list(_iteration_warnings(state[VERDICTS]))
        for warning in warnings:
            log.warning("%s", warning)
        vote = latest_vote(self.file, state)
        data = {
            "state": {key: state.get(key) for key in self.file.state_schema},
            "artifacts": sorted(artifacts),
            "verdicts": {judge: _public_fields(each) for judge, each in state[VERDICTS].items()},
            "errors": missing_branches(state),
            "warnings": [*warnings, *(vote.warnings if vote else ())],
            **(vote.as_data() if vote else {}),
        }
        files = {"files": latest} if (latest := extract_latest_files(state)) else {}
        return {"output": {"output_text": text, "output_data": data, **files}}


def _iteration_warnings(verdicts: Mapping[str, Verdict]) -> Iterator[str]:
    for judge, verdict in verdicts.items():
        if verdict["way"] != verdict["route"]:
            yield (
                f'the run reached max_iterations: "{judge}" still said "{verdict["route"]}" '
                f"in verdict {verdict['count']}, with a score of {verdict['score']:g}"
            )


def _public_fields(verdict: Verdict) -> dict[str, object]:
    return {key: value for key, value in verdict.items() if key != "way"}
