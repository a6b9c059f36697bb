"""The merge's output without one branch. The nodes after the merge may act, so none runs again."""

from fanflow.engine.functions import prepared
from fanflow.engine.input_output import answer_in
from fanflow.engine.node import latest_note
from fanflow.engine.schema import Schema
from fanflow.errors import JoinFailed
from fanflow.evals.costs import Meeting
from fanflow.evals.ruling import obeyed, ruling_of
from fanflow.evals.scoring import Output
from fanflow.graph.model import Node
from fanflow.state.channels import LATEST, RESULTS, result_fields
from fanflow.state.merging import is_tagged


class Remerge:
    """`merge` is None where the branches lead straight to the end."""

    def __init__(self, merge: Node | None, schema: Schema) -> None:
        self._merge = merge and (merge, prepared(merge.action))
        self._schema = schema

    async def without(self, name: str | None, meeting: Meeting) -> Output:
        """With None, no branch is left out. Raises JoinFailed if the flow would give no answer."""
        schema = self._schema
        ruling = ruling_of(meeting.fan, [e for e in meeting.picked if e["source"] != name])
        if ruling.question is not None:
            raise JoinFailed("it would pause")
        branches = obeyed(meeting.fan, ruling, schema)
        state = schema.after(meeting.state, schema.compact(w for b in branches for w in b["held"]))
        state |= {RESULTS: list(map(result_fields, branches)), LATEST: RESULTS}
        if isinstance(messages := state.get("messages"), list):  # It may have ended steps ago.
            state["messages"] = [each for each in messages if not _is_from(name, each)]
        if self._merge:
            node, function = self._merge
            writes = schema.writes_of(node, await function(state))
            state = {**schema.after(state, writes), **dict(latest_note(writes))}
        return answer_in(state)


def _is_from(source: str | None, message: object) -> bool:
    return is_tagged(message) and message.additional_kwargs["source"] == source
