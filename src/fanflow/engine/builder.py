"""GraphBuilder, with which users declare a graph's nodes and edges in Python."""

import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Self

from langgraph.types import Checkpointer
from typing_extensions import is_typeddict

from fanflow.engine.compile import compile_graph
from fanflow.engine.flow_graph import FlowGraph
from fanflow.engine.subgraphs import AnyGraph
from fanflow.errors import FlowError, InvalidGraph
from fanflow.graph.checks.all import check, errors_among
from fanflow.graph.model import (
    Chain,
    Edge,
    GraphModel,
    Join,
    Link,
    Merge,
    Node,
    NodeKind,
    Route,
    StateDeclaration,
)
from fanflow.log import log
from fanflow.project import format_location
from fanflow.state.flow_state import FlowState
from fanflow.state.merging import branch_results

_NodeResult = Mapping[str, Any] | None
NodeFunction = Callable[..., _NodeResult | Awaitable[_NodeResult]]


class GraphBuilder:
    """Collects a graph's nodes and edges, and builds the graph.

    `state` is any TypedDict, with reducers given by `Annotated`. `inputs` names the keys that a
    served flow's caller may set with a request's data.
    """

    def __init__(
        self, state: type[Any] = FlowState, *, inputs: Iterable[str] | None = None
    ) -> None:
        at = _caller_location()
        if not is_typeddict(state):
            message = f"the state must be a TypedDict class, and {state!r} is not one"
            hint = "subclass FlowState or TypedDict"
            raise FlowError(message, code="INVALID_ARGUMENT", hint=hint, at=at)
        self._state = state
        keys = tuple(state.__annotations__)
        self._declaration = StateDeclaration(state.__name__, keys, _checked_inputs(inputs, at), at)
        self._nodes: list[Node] = []
        self._links: list[Link] = []

    def node(
        self,
        name: str,
        fn: NodeFunction | Chain | AnyGraph | Merge,
        *,
        node_kind: NodeKind = "business",
        timeout: float | None = None,
        retries: int = 0,
        weight: float = 1.0,
        side_effects: bool = False,
        join: Join | None = None,
        standby: bool = False,
    ) -> Self:
        """Add a node. `fn` takes the state and returns an update, or is a chain or a built graph.

        It may also be a Vote, which then merges the branches once it is decided.
        `timeout` is in seconds, and applies to each attempt. A branch whose first node has
        `standby=True` starts only if the other branches do not satisfy its join.
        """
        at, merge = _caller_location(), None
        if isinstance(fn, Merge) and not isinstance(fn, type):
            merge, node_kind, join = fn, "merge", (join or Join()).waiting_for(fn)
            fn = _merge_function(merge)
        node = Node(
            _checked_name(name, at),
            fn,
            node_kind,
            timeout,
            retries,
            weight,
            side_effects,
            join,
            at,
            standby,
            merge,
        )
        self._nodes.append(node)
        return self

    def edge(self, source: str | Iterable[str], target: str) -> Self:
        """Run `target` after `source`. A list of sources is the same as an edge from each."""
        at = _caller_location()
        self._links += [
            Edge(each, _checked_name(target, at), at=at) for each in _checked_names(source, at)
        ]
        return self

    def conditional_edge(
        self, source: str, router: Callable[..., Any], targets: Iterable[str] | Mapping[Any, str]
    ) -> Self:
        """After `source`, run the targets that `router(state)` picks.

        If the targets meet at a merge node, the router may pick one, several or none. Otherwise it
        must pick exactly one.
        """
        at = _caller_location()
        if isinstance(targets, Mapping):
            choices = {key: _checked_name(target, at) for key, target in targets.items()}
        else:
            choices = {target: target for target in _checked_names(targets, at)}
        self._links.append(Route(_checked_name(source, at), router, choices, at))
        return self

    def fan_out(self, source: str, items: Callable[..., Any], worker: str) -> Self:
        """Run `worker` once for each of `items(state)`, which it gets as `state["item"]`."""
        at = _caller_location()
        self._links.append(Edge(_checked_name(source, at), _checked_name(worker, at), items, at))
        return self

    def build(
        self, checkpointer: Checkpointer = None, max_iterations: int | None = None
    ) -> FlowGraph:
        """Check and compile the graph. Raise InvalidGraph, with every problem, if it has errors.

        A graph with a loop needs `max_iterations`: the most passes through the loop in one run.
        """
        nodes, links = tuple(self._nodes), tuple(self._links)
        model = GraphModel(nodes, links, max_iterations, _caller_location(), self._declaration)
        if errors_among(problems := check(model)):
            raise InvalidGraph(problems)
        for warning in problems:
            log.warning("%s (%s); %s", warning.message, warning.at, warning.hint)
        return compile_graph(model, self._state, checkpointer=checkpointer)


def _merge_function(merge: Merge) -> NodeFunction:
    def merge_branches(state: Mapping[str, Any]) -> _NodeResult:
        return merge.merge(branch_results(state))

    return merge_branches


def _caller_location() -> str:
    """Return the `file:line` from which the user called the current GraphBuilder method."""
    frame = sys._getframe(2)
    return format_location(frame.f_code.co_filename, frame.f_lineno)


def _checked_inputs(given: object, at: str) -> tuple[str, ...] | None:
    if given is None:
        return None
    if isinstance(given, Iterable) and not isinstance(given, str):
        keys = tuple(given)
        if all(isinstance(key, str) for key in keys):
            return keys
    message, hint = f"inputs={given!r} is not valid", 'give a list of keys, such as ["amount"]'
    raise FlowError(message, code="INVALID_ARGUMENT", hint=hint, at=at)


def _checked_name(name: object, at: str) -> str:
    if not isinstance(name, str):
        message = f"a node's name must be a string, not a {type(name).__name__}"
        hint = "pass the name as a string; to reach several nodes, add an edge for each"
        raise FlowError(message, code="INVALID_ARGUMENT", hint=hint, at=at)
    return name


def _checked_names(names: object, at: str) -> list[str]:
    if isinstance(names, Iterable) and not isinstance(names, str):
        return [_checked_name(each, at) for each in names]
    return [_checked_name(names, at)]
