"""The facts about a graph that several checks need."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from fanflow.errors import nearest
from fanflow.graph.fan_outs import FanOut, find_fan_outs
from fanflow.graph.model import END, START, GraphModel, Link, Route
from fanflow.graph.paths import reach

MAX_GUESSES = 20  # Each guess reads every name, so guessing without end would be quadratic.


@dataclass(frozen=True)
class UnknownEndpoint:
    """A link's end that is no node."""

    name: str
    link: Link
    is_source: bool
    meant: str | None


class GraphFacts:
    """`declared` is the graph as written. `model` is the same without links to unknown nodes."""

    def __init__(self, declared: GraphModel) -> None:
        self.declared = declared
        self._sources = {START, *declared.by_name}
        self._targets = {END, *declared.by_name}
        links = (self._without_strays(link) for link in declared.links)
        self.model = replace(declared, links=tuple(link for link in links if link))

    def _without_strays(self, link: Link) -> Link | None:
        if link.source not in self._sources:
            return None
        if isinstance(link, Route):
            known = {key: to for key, to in link.choices.items() if to in self._targets}
            return replace(link, choices=known)
        return link if link.target in self._targets else None

    @cached_property
    def strays(self) -> list[UnknownEndpoint]:
        return [
            UnknownEndpoint(
                name, link, is_source, self._guess(name) if index < MAX_GUESSES else None
            )
            for index, (name, link, is_source) in enumerate(self._stray_ends())
        ]

    def _stray_ends(self) -> Iterator[tuple[str, Link, bool]]:
        for link in self.declared.links:
            if link.source not in self._sources:
                yield link.source, link, True
            yield from ((to, link, False) for to in link.targets if to not in self._targets)

    def _guess(self, name: str) -> str | None:
        ends = {"START": START, "END": END}
        return ends.get(name.upper()) or nearest(name, self.model.by_name)

    @cached_property
    def maybe_entered(self) -> set[str]:
        """Nodes that might gain an edge in, once the unknown names are mended."""
        names = (
            name
            for stray in self.strays
            for name in (stray.link.targets if stray.is_source else [stray.meant])
        )
        return {name for name in names if name and name in self.model.order}

    @cached_property
    def maybe_left(self) -> set[str]:
        """Nodes that might gain an edge out, once the unknown names are mended."""
        names = (stray.meant if stray.is_source else stray.link.source for stray in self.strays)
        return {name for name in names if name and name in self.model.order}

    @cached_property
    def reachable(self) -> set[str]:
        return set(reach([START, *self.maybe_entered], self.model.successors))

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
        """Those with no part in a nesting, which hides where their branches really end."""
        tangled = {fan.fork for pair in self.nested for fan in pair}
        return [fan for fan in self.fan_outs if fan.fork not in tangled]

    def place(self, name: str) -> str | None:
        return self.model.by_name[name].at if name in self.model.by_name else self.model.at
