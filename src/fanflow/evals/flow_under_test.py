"""The structure of the flow that is evaluated: which branches can be compared, and their merge."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from langgraph.pregel import Pregel

from fanflow.calls.call_agent import call_agent
from fanflow.calls.call_llm import call_llm
from fanflow.calls.call_tool import call_tool
from fanflow.engine.flow_graph import FlowGraph, graph_model_of
from fanflow.engine.references import referenced_by
from fanflow.graph.fan_outs import FanOut, find_fan_outs
from fanflow.graph.model import Chain, Edge, GraphModel, Node, Route, vote_of
from fanflow.graph.paths import reach
from fanflow.merges.vote import Vote


@dataclass(frozen=True)
class FlowUnderTest:
    """What an evaluation needs to know of a flow. Only its last fan-out is compared."""

    model: GraphModel
    observed_vote: Vote | None = None
    """The Vote that was seen to merge the last fan-out's branches, as the flow ran."""

    @cached_property
    def fans(self) -> list[FanOut]:
        return find_fan_outs(self.model)

    @cached_property
    def fan(self) -> FanOut | None:
        """The last fan-out, or None if its branches cannot be compared."""
        return None if self.why_not_comparable else self.fans[-1]

    @cached_property
    def why_not_comparable(self) -> str | None:
        """The reason, if the last fan-out's branches do not each answer the whole case."""
        if not self.fans:
            return "the flow has no branches side by side"
        fan = self.fans[-1]
        links = self.model.links_from[fan.fork]
        if any(isinstance(link, Edge) and link.items for link in links):
            return "each branch answers one item, not the whole case"
        if self.route and len(fan.members) > len(fan.branches):
            return "a router picks among branches of several steps, so not all answer every case"
        if fan.fork in reach([fan.join], self.model.successors):
            return "the branches are in a loop"
        return None

    @cached_property
    def route(self) -> Route | None:
        """The conditional edge that selects the last fan-out's branches, if there is one."""
        links = self.model.links_from[self.fans[-1].fork]
        return next((link for link in links if isinstance(link, Route)), None)

    @cached_property
    def merge_node(self) -> Node | None:
        """The node at which the last fan-out's branches meet, unless they meet only at END."""
        return self.model.by_name.get(self.fans[-1].join) if self.fans else None

    @cached_property
    def declared_vote(self) -> Vote | None:
        """The Vote that the merge node declares, or else the one that its Join waits for."""
        if not self.merge_node:
            return None
        merge = self.merge_node.merge or vote_of(self.fans[-1].policy)
        return merge if isinstance(merge, Vote) else None

    @property
    def vote(self) -> Vote | None:
        """The Vote that merges the last fan-out's branches, if one is known."""
        return self.declared_vote or self.observed_vote

    @cached_property
    def is_plain_vote(self) -> bool:
        """Whether the flow always answers and calls as one of the options does."""
        if not (self.fan and self.vote) or self.route or self.vote.otherwise:
            return False
        policy, standbys, arbiter = self.fan.policy, self.fan.standbys, self.vote.arbiter
        if policy.first or policy.timeout or policy.hedge or policy.require not in (0, 1):
            return False
        if not policy.until:
            return not (standbys or arbiter or self.vote.agree)
        if self.vote.agree:
            is_plain = (self.vote.agree, len(self.fan.branches), standbys[1:]) == (2, 4, (arbiter,))
        else:
            is_plain = standbys == (arbiter,) if arbiter else not standbys
        return is_plain and policy.until == self.vote.decided

    @cached_property
    def calls_per_case(self) -> int:
        """How many of the nodes that an evaluation runs call an agent, a model or a tool."""
        return sum(map(_calls_of, self.model.nodes))

    @cached_property
    def may_merge_again(self) -> bool:
        """Whether it is safe to run the merge node more than once for a case.

        A node that is not declared as a merge may do other work, which must not be repeated.
        """
        if not (node := self.merge_node):
            return True
        return node.is_join and not (node.side_effects or isinstance(node.action, Chain | Pregel))

    def are_last_branches(self, sources: Iterable[str]) -> bool:
        """Return whether there are sources, and all are branches or items of the last fan-out."""
        names = {source.partition("[")[0] for source in sources}
        return bool(self.fans and names) and names <= self.fans[-1].branches.keys()


def _calls_of(node: Node) -> int:
    if node.side_effects:
        return 0
    if isinstance(node.action, FlowGraph):
        return sum(map(_calls_of, graph_model_of(node.action).nodes))
    referenced = referenced_by(GraphModel((node,), ()))
    calls = any(each is call for each in referenced for call in (call_agent, call_llm, call_tool))
    return int(calls or node.kind in ("registry_node", "llm"))
