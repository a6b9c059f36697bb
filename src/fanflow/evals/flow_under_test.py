"""The flow under measurement: which branches can be compared, and what follows them."""

import inspect
from dataclasses import dataclass
from functools import cached_property

from langgraph.pregel import Pregel

from fanflow.graph.fan_outs import FanOut, find_fan_outs
from fanflow.graph.model import END, Chain, Edge, GraphModel, Node, Route, vote_of
from fanflow.graph.paths import reach
from fanflow.merges.vote import Vote


@dataclass(frozen=True)
class FlowUnderTest:
    model: GraphModel

    @cached_property
    def fans(self) -> list[FanOut]:
        return find_fan_outs(self.model)

    @cached_property
    def fan(self) -> FanOut | None:
        """The last, if its branches each answer the whole case."""
        return None if self.why_no_scores else self.fans[-1]

    @cached_property
    def why_no_scores(self) -> str | None:
        if not self.fans:
            return "The flow has no branches side by side"
        fan = self.fans[-1]
        links = self.model.links_from[fan.fork]
        if any(isinstance(link, Edge) and link.items for link in links):
            return "Each branch answers one item, not the whole case"
        if self.route and len(fan.members) > len(fan.branches):
            return "A router picks among branches of several steps, so not all answer every case"
        if fan.fork in reach([fan.join], self.model.successors):
            return "The branches are in a loop"
        return None

    @cached_property
    def route(self) -> Route | None:
        links = self.model.links_from[self.fans[-1].fork]
        return next((link for link in links if isinstance(link, Route)), None)

    @cached_property
    def vote(self) -> Vote | None:
        """That of the join's `until`, or else one that the merge's function names."""
        if not self.fans or (fan := self.fans[-1]).join == END:
            return None
        named = [vote_of(fan.policy), *_named_by(self.model.by_name[fan.join].action)]
        return next((each for each in named if isinstance(each, Vote)), None)

    @cached_property
    def only_votes(self) -> bool:
        """Whether its answer is always that of the whole vote, or cascade, of its branches."""
        if not (self.fan and self.vote) or self.route:
            return False
        policy, standbys, arbiter = self.fan.policy, self.fan.standbys, self.vote.arbiter
        if policy.first or policy.timeout or policy.hedge or policy.require not in (0, 1):
            return False
        if not policy.until:
            return not (standbys or arbiter)
        return policy.until == self.vote.decided and (not arbiter or standbys == (arbiter,))

    @cached_property
    def merge(self) -> Node | None:
        """The node at which the last branches meet, if they meet before the end."""
        return self.model.by_name.get(self.fans[-1].join)

    @cached_property
    def may_merge_again(self) -> bool:
        """A node that is not declared as a merge may do other work, which must not be repeated."""
        if not (merge := self.merge):
            return True
        return merge.is_join and not (
            merge.side_effects or isinstance(merge.action, Chain | Pregel)
        )


def _named_by(function: object) -> list[object]:
    """What it refers to, as `VOTE` or as `config.VOTE`."""
    if not inspect.isfunction(function):
        return []
    seen = inspect.getclosurevars(function)
    named = [*seen.nonlocals.values(), *seen.globals.values()]
    modules = [vars(each) for each in named if inspect.ismodule(each)]
    return [*named, *(each.get(name) for each in modules for name in function.__code__.co_names)]
