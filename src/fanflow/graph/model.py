"""A graph as data. GraphBuilder and graph files produce it; checks, drawings and runs read it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Protocol, runtime_checkable

from fanflow.errors import FlowError
from fanflow.graph.parameters import is_plain_function
from fanflow.graph.results import BranchResult

# LangGraph's own values, repeated so that reading a graph does not import it.
START = "__start__"
END = "__end__"

RESERVED_KEYS = ("messages", "metadata", "output")  # Each run sets or clears these as it starts.

NodeKind = Literal["registry_node", "llm", "merge", "router", "business"]

_UNSET: Any = object()


@dataclass(frozen=True, kw_only=True)
class Join:
    """The rule that says when the node after a fan-out may run.

    `require` is the fewest branches that must succeed: by default all, or one if `until` is given.
    With `first`, the join goes on once that many have succeeded, and cancels the rest. With
    `until`, it does so once that function is true of the results so far. `timeout` is one deadline
    for the whole fan-out, and `hedge` is the time after which the next standby starts, both in
    seconds. `max_concurrency` limits how many branches run at once.
    """

    require: int | Literal["all"] = _UNSET
    first: int | None = None
    timeout: float | None = None
    max_concurrency: int | None = None
    until: Callable[[list[BranchResult]], object] | None = None
    hedge: float | None = None

    def __post_init__(self) -> None:
        if self.require is _UNSET:
            vars(self).update(require="all" if self.until is None else 1, _is_require_unset=True)
        if self.require != "all" and not is_count(self.require, least=0):
            raise self._invalid("require", '"all" or a whole number')
        for name in ("first", "max_concurrency"):
            if getattr(self, name) is not None and not is_count(getattr(self, name), least=1):
                raise self._invalid(name, "a whole number, 1 or more")
        for name in ("timeout", "hedge"):
            if getattr(self, name) is not None and not is_duration(getattr(self, name)):
                raise self._invalid(name, "a number of seconds, more than 0")
        if self.until is not None and not is_plain_function(self.until):
            raise self._invalid("until", "a function that is not async, such as vote.decided")
        if self.until and self.first:
            message = "a Join cannot have both `first` and `until`"
            raise FlowError(message, code="INVALID_ARGUMENT", hint="keep one of them")

    def waiting_for(self, merge: Merge) -> Join:
        """Return this join with `until=merge.decided`, unless it has its own rule to stop early."""
        if self.first or self.until:
            return self
        require = _UNSET if vars(self).get("_is_require_unset") else self.require
        return replace(self, require=require, until=merge.decided)

    def _invalid(self, name: str, wanted: str) -> FlowError:
        message = f"Join({name}={getattr(self, name)!r}) is not valid"
        return FlowError(message, code="INVALID_ARGUMENT", hint=f"give {wanted}")


@runtime_checkable
class Merge(Protocol):
    """A merge as a value, such as a Vote, which tools can inspect without running it."""

    @property
    def arbiter(self) -> str | None:
        """The branch whose answer wins if it gives one."""

    @property
    def agree(self) -> int | None:
        """The number of like answers that settles the merge, if it has one."""

    def decided(self, results: Iterable[BranchResult]) -> bool:
        """Return whether the merge need not wait for the pending branches."""

    def merge(self, results: Iterable[BranchResult]) -> dict[str, Any]:
        """Return the state update that sets `output` from the branches' results."""


def vote_of(join: Join) -> Merge | None:
    """Return the Vote whose `decided` method is the join's `until`, or None."""
    owner = getattr(join.until, "__self__", None)
    return owner if isinstance(owner, Merge) else None


def arbiter_of(join: Join) -> str | None:
    """Return the arbiter of the Vote that a join waits for, or None."""
    return vote.arbiter if (vote := vote_of(join)) else None


@dataclass(frozen=True)
class Chain:
    """Several steps that run as one node. `chain` makes one."""

    steps: tuple[Any, ...]


def chain(*steps: object) -> Chain:
    """Combine several steps into one node, so that their branch does not wait for the others.

    Each step sees the writes of those before it, and is checkpointed. If one fails, the chain
    writes nothing.
    """
    return Chain(steps)


@dataclass(frozen=True)
class Node:
    """A node and its options.

    `action` is a function, a Chain or a built graph. `at` is where the user declared the node.
    """

    name: str
    action: Any
    kind: NodeKind = "business"
    timeout: float | None = None
    retries: int = 0
    weight: float = 1.0
    side_effects: bool = False
    join: Join | None = None
    at: str | None = None
    standby: bool = False
    merge: Merge | None = None
    """The merge that `action` carries out, if the node declares one."""

    @property
    def is_join(self) -> bool:
        """Whether the node is declared as a place where branches meet."""
        return self.kind == "merge" or self.join is not None or self.merge is not None


@dataclass(frozen=True)
class Edge:
    """An unconditional edge. With `items`, it is taken once for each item that `items` returns."""

    source: str
    target: str
    items: Callable[[Any], Any] | None = None
    at: str | None = None

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,)


@dataclass(frozen=True)
class Route:
    """A conditional edge: `router` returns keys of `choices`.

    With `is_choice`, it picks one target and never fans out, even if its targets meet at a join.
    """

    source: str
    router: Callable[[Any], Any]
    choices: Mapping[Hashable, str]
    at: str | None = None
    is_choice: bool = False

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(self.choices.values())


Link = Edge | Route


@dataclass(frozen=True)
class StateDeclaration:
    """The state class given to GraphBuilder. `inputs` are the keys that a served caller may set."""

    name: str
    keys: tuple[str, ...]
    inputs: tuple[str, ...] | None
    at: str

    @property
    def possible_inputs(self) -> list[str]:
        """The keys that `inputs` may name."""
        return [key for key in self.keys if key not in RESERVED_KEYS]


@dataclass(frozen=True)
class GraphModel:
    """A graph's nodes and links, in the order declared. `at` is where the graph was built."""

    nodes: tuple[Node, ...]
    links: tuple[Link, ...]
    max_iterations: int | None = None
    at: str | None = field(default=None, compare=False)
    state: StateDeclaration | None = field(default=None, compare=False)

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def order(self) -> dict[str, int]:
        """Each node's position as declared, between START and END."""
        return {name: index for index, name in enumerate([START, *self.by_name, END])}

    @cached_property
    def links_from(self) -> dict[str, list[Link]]:
        links: dict[str, list[Link]] = {name: [] for name in self.order}
        for link in self.links:
            links[link.source].append(link)
        return links

    @cached_property
    def successors(self) -> dict[str, list[str]]:
        return {
            name: sorted({to for link in links for to in link.targets}, key=self.order.__getitem__)
            for name, links in self.links_from.items()
        }

    @cached_property
    def predecessors(self) -> dict[str, list[str]]:
        sources: dict[str, list[str]] = {name: [] for name in self.order}
        for source, targets in self.successors.items():
            for target in targets:
                sources[target].append(source)
        return sources

    @cached_property
    def forks(self) -> set[str]:
        """The nodes that always fan out. A router may too, depending on where its targets lead."""
        return {
            name
            for name, links in self.links_from.items()
            if any(isinstance(link, Edge) and link.items for link in links)
            or (len(links) > 1 and len(self.successors[name]) > 1)
        }

    @cached_property
    def joins(self) -> set[str]:
        """The nodes declared as joins. Any other node at which branches meet also acts as one."""
        return {node.name for node in self.nodes if node.is_join}

    def is_standby(self, name: str) -> bool:
        return name in self.by_name and self.by_name[name].standby

    def link_between(self, source: str, target: str) -> Link:
        return next(link for link in self.links_from[source] if target in link.targets)


def label(name: str) -> str:
    """Return a node's name as users write it, such as START for `__start__`."""
    return {START: "START", END: "END"}.get(name, name)


def quote_node(name: str) -> str:
    """Return a node's name for a message: in quotes, unless it is START or END."""
    return label(name) if name in (START, END) else f'"{name}"'


def is_count(value: object, *, least: int) -> bool:
    """Return whether a value is an int, not a bool, of at least `least`."""
    return type(value) is int and value >= least


def is_number(value: object) -> bool:
    """Return whether a value is a finite int or float, and not a bool."""
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def is_duration(value: Any) -> bool:
    """Return whether a value is a positive number of seconds."""
    return is_number(value) and value > 0
