"""The facts about a graph that several checks need."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from fanflow.errors import closest_match
from fanflow.graph.fan_outs import FanOut, find_fan_outs
from fanflow.graph.model import END, START, GraphModel, Link, Route
from fanflow.graph.paths import reach

# Each "did you mean" compares against every name, so without a limit the checks would be quadratic.
MAX_SUGGESTIONS = 20


@dataclass(frozen=True)
class UnknownEndpoint:
    """A link's source or target that names no declared node."""

    name: str
    link: Link
    is_source: bool
    suggestion: str | None
    """The node that was probably meant."""


class GraphFacts:
    """A graph, with cached results of the analyses that the checks share.

    `declared` is the graph as written. `model` is the same graph without links to unknown nodes.
    """

    def __init__(self, declared: GraphModel) -> None:
        self.declared = declared
        self._sources = {START, *declared.by_name}
        self._targets = {END, *declared.by_name}
        links = (self._without_unknown_endpoints(link) for link in declared.links)
        self.model = replace(declared, links=tuple(link for link in links if link))

    def _without_unknown_endpoints(self, link: Link) -> Link | None:
        if link.source not in self._sources:
            return None
        if isinstance(link, Route):
            known = {key: to for key, to in link.choices.items() if to in self._targets}
            return replace(link, choices=known)
        return link if link.target in self._targets else None

    @cached_property
    def unknown_endpoints(self) -> list[UnknownEndpoint]:
        return [
            UnknownEndpoint(
                name, link, is_source, self._suggest(name) if index < MAX_SUGGESTIONS else None
            )
            for index, (name, link, is_source) in enumerate(self._find_unknown_endpoints())
        ]

    def _find_unknown_endpoints(self) -> Iterator[tuple[str, Link, bool]]:
        for link in self.declared.links:
            if link.source not in self._sources:
                yield link.source, link, True
            yield from ((to, link, False) for to in link.targets if to not in self._targets)

    def _suggest(self, name: str) -> str | None:
        ends = {"START": START, "END": END}
        return ends.get(name.upper()) or closest_match(name, self.model.by_name)

    @cached_property
    def may_gain_incoming(self) -> set[str]:
        """The nodes that might gain an incoming edge once the unknown names are corrected."""
        names = (
            name
            for endpoint in self.unknown_endpoints
            for name in (endpoint.link.targets if endpoint.is_source else [endpoint.suggestion])
        )
        return {name for name in names if name and name in self.model.order}

    @cached_property
    def may_gain_outgoing(self) -> set[str]:
        """The nodes that might gain an outgoing edge once the unknown names are corrected."""
        names = (
            endpoint.suggestion if endpoint.is_source else endpoint.link.source
            for endpoint in self.unknown_endpoints
        )
        return {name for name in names if name and name in self.model.order}

    @cached_property
    def reachable(self) -> set[str]:
        """The nodes that are reachable from START, or might be once unknown names are corrected."""
        return set(reach([START, *self.may_gain_incoming], self.model.successors))

    @cached_property
    def fan_outs(self) -> list[FanOut]:
        return find_fan_outs(self.model)

    @cached_property
    def nested(self) -> list[tuple[FanOut, FanOut]]:
        """Each fan-out that starts inside another, as (outer, inner)."""
        by_fork = {fan.fork: fan for fan in self.fan_outs}
        return [
            (outer, by_fork[name])
            for outer in self.fan_outs
            for name in dict.fromkeys(outer.members)
            if name in by_fork
        ]

    @cached_property
    def flat_fan_outs(self) -> list[FanOut]:
        """The fan-outs that neither contain another nor are inside one.

        Nesting hides where branches really end, so most checks skip the other fan-outs.
        """
        nested_forks = {fan.fork for pair in self.nested for fan in pair}
        return [fan for fan in self.fan_outs if fan.fork not in nested_forks]

    def place(self, name: str) -> str | None:
        """Return the `file:line` of a node's declaration, or of the graph for START and END."""
        return self.model.by_name[name].at if name in self.model.by_name else self.model.at
