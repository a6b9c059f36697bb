"""The last node: it writes the artifacts, and the run's `output`."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fanflow.graphfile.format.channels import ARTIFACTS, VERDICTS, Verdict
from fanflow.graphfile.format.fields import GraphFile
from fanflow.graphfile.runtime.artifacts import artifact_name, folder_of, write_artifact
from fanflow.graphfile.runtime.prompts import missing_branches
from fanflow.log import log
from fanflow.state.flow_state import Update
from fanflow.state.reading import extract_latest_text


@dataclass(frozen=True)
class FinalWork:
    file: GraphFile

    async def __call__(self, state: Mapping[str, Any]) -> Update:
        artifacts, text = dict(state[ARTIFACTS]), extract_latest_text(state)
        if name := self.file.finalize.artifact:
            text = artifacts.setdefault(artifact_name(name), text)
        for name, content in artifacts.items():
            await asyncio.to_thread(write_artifact, folder_of(state), name, content)
        warnings = list(_cut_short(state[VERDICTS]))
        for warning in warnings:
            log.warning("%s", warning)
        data = {
            "state": {key: state.get(key) for key in self.file.state_schema},
            "artifacts": sorted(artifacts),
            "verdicts": {judge: _shown(each) for judge, each in state[VERDICTS].items()},
            "errors": missing_branches(state),
            "warnings": warnings,
        }
        return {"output": {"output_text": text, "output_data": data}}


def _cut_short(verdicts: Mapping[str, Verdict]) -> Iterator[str]:
    for judge, verdict in verdicts.items():
        if verdict["way"] != verdict["route"]:
            yield (
                f'the run reached max_iterations: "{judge}" still said "{verdict["route"]}" '
                f"in verdict {verdict['count']}, with a score of {verdict['score']:g}"
            )


def _shown(verdict: Verdict) -> dict[str, object]:
    return {key: value for key, value in verdict.items() if key != "way"}
