"""The node that counts the vote of a graph file's group, before the group's join runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fanflow.graph.model import Merge
from fanflow.graphfile.format.fields import FileNode, GraphFile, Group
from fanflow.merges.vote_result import VoteResult
from fanflow.state.flow_state import Update
from fanflow.state.merging import branch_results, current_run_messages, is_tagged, output_of, tagged


@dataclass(frozen=True)
class VoteWork:
    """Passes on the winning answer, and sets the voters' `last_write` keys to the winner's."""

    group: Group
    vote: Merge
    voters: Sequence[FileNode]
    file: GraphFile

    async def __call__(self, state: Mapping[str, Any]) -> Update:
        output = self.vote.merge(results := branch_results(state))["output"]
        vote_result = VoteResult.read(output["output_data"])
        assert vote_result
        leaders = vote_result.winners or vote_result.voters
        data = next((r.output.get("output_data") for r in results if r.source in leaders[:1]), None)
        values = {**(data if isinstance(data, dict) else {}), **self._voted_values(vote_result)}
        return {**self._last_writes(values), **tagged(self.group.vote_node, output)}

    def _voted_values(self, result: VoteResult) -> Mapping[str, Any]:
        """Return the values that are not simply the winning branch's own."""
        section = self.group.vote
        if result.disputed is not None:
            return dict(result.answer)
        is_rewritten = section and (section.choices or not result.winners)
        return dict.fromkeys(section.voted_keys, result.answer) if section and is_rewritten else {}

    def _last_writes(self, values: Mapping[str, Any]) -> Update:
        written = {key for node in self.voters for key in node.writes_state}
        keys = [key for key in written if self.file.state_schema[key].merge == "last_write"]
        return {key: values[key] for key in keys if key in values}


def latest_vote(file: GraphFile, state: Mapping[str, Any]) -> VoteResult | None:
    """Return the result of this run's latest vote, or None if it had none."""
    vote_nodes = {group.vote_node for group in file.parallel_groups if group.vote}
    for message in reversed(current_run_messages(state)):
        if is_tagged(message) and message.additional_kwargs["source"] in vote_nodes:
            return VoteResult.read(output_of(message)["output_data"])
    return None
