"""The node that counts a group's vote, ahead of its join."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fanflow.graphfile.format.fields import FileNode, GraphFile, Group
from fanflow.merges.vote import Vote, first_winner
from fanflow.state.flow_state import Update
from fanflow.state.merging import branch_results, is_tagged, output_of, tagged, this_run


@dataclass(frozen=True)
class VoteWork:
    """It hands the winner on. Where a key keeps one value, that is the winner's too."""

    group: Group
    vote: Vote
    voters: Sequence[FileNode]
    file: GraphFile

    async def __call__(self, state: Mapping[str, Any]) -> Update:
        output = self.vote.merge(results := branch_results(state))["output"]
        data = first_winner(self.vote, results).output.get("output_data")
        written = {key for node in self.voters for key in node.writes_state}
        kept = [key for key in written if self.file.state_schema[key].merge == "last_write"]
        values = {key: data[key] for key in kept if isinstance(data, dict) and key in data}
        return {**values, **tagged(self.group.vote_node, output)}


def latest_vote(file: GraphFile, state: Mapping[str, Any]) -> dict[str, Any]:
    """The `answer` and `votes` of this run's latest vote, if it had one."""
    counters = {group.vote_node for group in file.parallel_groups if group.vote}
    for message in reversed(this_run(state)):
        if is_tagged(message) and message.additional_kwargs["source"] in counters:
            return {key: output_of(message)["output_data"][key] for key in ("answer", "votes")}
    return {}
