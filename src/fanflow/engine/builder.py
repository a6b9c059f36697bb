"""GraphBuilder: declare nodes and edges, then build."""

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
    Node,
    NodeKind,
    Route,
    StateDeclaration,
)
from fanflow.log import log
from fanflow.project import format_location
from fanflow.state.flow_state import FlowState

_Returned = Mapping[str, Any] | None
NodeFunction = Callable[..., _Returned | Awaitable[_Returned]]


class GraphBuilder:
    """Builds a graph over `state`: any TypedDict, with reducers given by `Annotated`.

    `inputs` names the keys that a served flow's caller may set with a request's data.
    """

    def __init__(
        self, state: type[Any] = FlowState, *, inputs: Iterable[str] | None = None
    ) -> None:
        at = _caller()
        if not is_typeddict(state):
            message = f"the state must be a TypedDict class, and {state!r} is not one"
            hint = "subclass FlowState or TypedDict"
            raise FlowError(message, code="INVALID_ARGUMENT", hint=hint, at=at)
        self._state = state
        keys = tuple(state.__annotations__)
        self._declared = StateDeclaration(state.__name__, keys, _inputs(inputs, at), at)
        self._nodes: list[Node] = []
        self._links: list[Link] = []

    def node(
        self,
        name: str,
        fn: NodeFunction | Chain | AnyGraph,
        *,
        node_kind: NodeKind = "business",
        timeout: float | None = None,
        retries: int = 0,
        weight: float = 1.0,
        side_effects: bool = False,
        join: Join | None = None,
        standby: bool = False,
    ) -> Self:
        """Add a node. `fn` takes the state and returns an update; `timeout` is for each try.

        A branch that begins with a `standby` starts only if the others do not satisfy its join.
        """
        at = _caller()
        node = Node(
            _name(name, at),
            fn,
            node_kind,
            timeout,
            retries,
            weight,
            side_effects,
            join,
            at,
            standby,
        )
        self._nodes.append(node)
        return self

    def edge(self, source: str | Iterable[str], target: str) -> Self:
        """Run `target` after `source`. A list of sources is the same as an edge from each."""
        at = _caller()
        self._links += [Edge(each, _name(target, at), at=at) for each in _names(source, at)]
        return self

    def conditional_edge(
        self, source: str, router: Callable[..., Any], targets: Iterable[str] | Mapping[Any, str]
    ) -> Self:
        """Let `router(state)` pick among `targets`.

        Where they meet at a merge node, it may pick one, several or none. Otherwise, exactly one.
        """
        at = _caller()
        if isinstance(targets, Mapping):
            choices = {key: _name(target, at) for key, target in targets.items()}
        else:
            choices = {target: target for target in _names(targets, at)}
        self._links.append(Route(_name(source, at), router, choices, at))
        return self

    def fan_out(self, source: str, items: Callable[..., Any], worker: str) -> Self:
        """Run the node `worker` once for each of `items(state)`, with it in `state["item"]`."""
        at = _caller()
        self._links.append(Edge(_name(source, at), _name(worker, at), items, at))
        return self

    def build(
        self, checkpointer: Checkpointer = None, max_iterations: int | None = None
    ) -> FlowGraph:
        """Check the graph, raising InvalidGraph with all its problems, and compile it."""
        nodes, links = tuple(self._nodes), tuple(self._links)
        model = GraphModel(nodes, links, max_iterations, _caller(), self._declared)
        if errors_among(problems := check(model)):
            raise InvalidGraph(problems)
        for warning in problems:
            log.warning("%s (%s); %s", warning.message, warning.at, warning.hint)
        return compile_graph(model, self._state, checkpointer=checkpointer)


def _caller() -> str:
    """Where the user called the method that calls this."""
    frame = sys._getframe(2)
    return format_location(frame.f_code.co_filename, frame.f_lineno)


def _inputs(given: object, at: str) -> tuple[str, ...] | None:
    if given is None:
        return None
    if isinstance(given, Iterable) and not isinstance(given, str):
        keys = tuple(given)
        if all(isinstance(key, str) for key in keys):
            return keys
    message, hint = f"inputs={given!r} is not valid", 'give a list of keys, such as ["amount"]'
    raise FlowError(message, code="INVALID_ARGUMENT", hint=hint, at=at)


def _name(name: object, at: str) -> str:
    if not isinstance(name, str):
        message = f"a node's name must be a string, not a {type(name).__name__}"
        hint = "give the name in quotes, and one target for each edge"
        raise FlowError(message, code="INVALID_ARGUMENT", hint=hint, at=at)
    return name


def _names(names: object, at: str) -> list[str]:
    many = isinstance(names, Iterable) and not isinstance(names, str)
    return [_name(each, at) for each in (names if many else [names])]  # type: ignore[attr-defined]
