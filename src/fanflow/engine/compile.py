"""Compiles a checked graph model to a LangGraph graph, adding the hidden nodes that run it."""

import operator
from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import Annotated, Any, cast, get_type_hints

from langgraph.channels import Topic
from langgraph.constants import TAG_HIDDEN
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Checkpointer
from typing_extensions import TypedDict

from fanflow.engine.fan_out.branch_step import BranchStep
from fanflow.engine.fan_out.gate import Gate
from fanflow.engine.flow_graph import FlowGraph
from fanflow.engine.new_run import NewRun
from fanflow.engine.node import Choice, NodeRunner, NodeStep
from fanflow.engine.schema import StateSchema
from fanflow.graph.fan_outs import FanOut, find_fan_outs
from fanflow.graph.model import END, START, Chain, Edge, GraphModel, Link, Node, Route
from fanflow.graph.paths import back_edges
from fanflow.langgraph_private import as_router, route_on_key, skip_idle_callbacks
from fanflow.state.channels import (
    CONVERSATION,
    EARLIER_ANSWERS,
    LATEST_ANSWER,
    LATEST_QUESTION,
    LOOP_PASSES,
    PROGRESS,
    REPORTS,
    RESULTS,
    WRITE_LOG,
)

# The names of hidden nodes. Checkpoints store them, so they cannot change.
NEW_RUN = "__new_turn__"
FIRST_CHOICE = "__choice_from_start__"

_RUNTIME_CHANNELS = {
    PROGRESS: Any,
    RESULTS: Any,
    LATEST_ANSWER: Any,
    EARLIER_ANSWERS: Any,
    CONVERSATION: Any,
    LATEST_QUESTION: Annotated[dict[str, Any], operator.or_],
    REPORTS: Annotated[list[Any], Topic(dict)],
    LOOP_PASSES: Annotated[dict[str, int], operator.or_],
    WRITE_LOG: Annotated[list[Any], operator.add],
}


def compile_graph(
    model: GraphModel,
    state: type[Any],
    *,
    checkpointer: Checkpointer = None,
    initial_values: Mapping[str, Any] | None = None,
    private_keys: Collection[str] = (),
) -> FlowGraph:
    """Compile a graph model that has passed its checks, over the TypedDict class `state`.

    Each run starts by writing `initial_values`. Results and streams leave out `private_keys`.
    """
    compiler = Compiler(model, StateSchema(state), initial_values or {})
    return compiler.compile(checkpointer, private_keys)


class Compiler:
    """Builds the LangGraph graph for one model.

    `initial_values` is None if the model is that of a chain, which does not start a new run.
    `in_branch` is true for a chain whose own node is in a branch.

    To run the same graph differently, override `gate_for`, `branch_step_for` or `runner_for`.
    """

    def __init__(
        self,
        model: GraphModel,
        schema: StateSchema,
        initial_values: Mapping[str, Any] | None,
        in_branch: bool = False,
    ) -> None:
        self.model = model
        self.schema = schema
        self.initial_values = initial_values
        self.in_branch = in_branch
        self.gate_by_fork = {fan.fork: self.gate_for(fan) for fan in find_fan_outs(model)}
        gates = self.gate_by_fork.values()
        self.gate_by_branch_node = {name: gate for gate in gates for name in gate.fan.members}
        self.gate_by_hidden_node = {gate.name: gate for gate in gates}
        self.loop_heads = {target for _, target in back_edges(START, model.successors)}
        self.runners = {node.name: self.runner_for(node) for node in model.nodes}
        keys = {**get_type_hints(schema.state, include_extras=True), **_RUNTIME_CHANNELS}
        self.full_state = cast(Any, TypedDict)(schema.state.__name__, keys, total=False)
        self.graph: Any = StateGraph(
            self.full_state, input_schema=schema.state, output_schema=schema.state
        )

    @classmethod
    def recompile(cls, graph: FlowGraph) -> FlowGraph:
        """Return a copy of a built graph, compiled by this class and with no checkpointer."""
        private_keys = set(graph._schema.channels) - set(graph.output_channels)
        compiler = cls(graph._model, graph._schema, graph._initial_values)
        return graph.copy({**vars(compiler.compile(None, private_keys)), "config": graph.config})

    def compile(self, checkpointer: Checkpointer, private_keys: Collection[str]) -> FlowGraph:
        """Add all the nodes and edges, and return the compiled graph. Call it only once."""
        self._add_entry()
        for gate in self.gate_by_fork.values():
            self._add_langgraph_node(gate.name, gate)
        for node in self.model.nodes:
            self._add_user_node(node.name)
        compiled = self.graph.compile(checkpointer)
        for name, node in compiled.nodes.items():
            if name in self.gate_by_hidden_node:
                route_on_key(node, PROGRESS, self.gate_by_hidden_node[name].next_targets)
            skip_idle_callbacks(node)
            if name not in self.runners:
                node.tags = [TAG_HIDDEN]
            elif subgraph := self.runners[name].subgraph:
                node.subgraphs = [subgraph]
        public = [key for key in self.schema.channels if key not in private_keys]
        attributes = {**vars(compiled), "output_channels": public, "stream_channels": public}
        attributes.pop("__orig_class__", None)
        return FlowGraph(
            _model=self.model,
            _schema=self.schema,
            _initial_values=self.initial_values,
            **attributes,
        )

    def gate_for(self, fan: FanOut) -> Gate:
        """Return the gate of a fan-out."""
        return Gate(fan, self.model, self.schema)

    def branch_step_for(self, runner: NodeRunner, fan: FanOut, next_link: Link) -> BranchStep:
        """Return the LangGraph node for a user's node that is inside a branch."""
        return BranchStep(runner, fan, next_link)

    def runner_for(self, node: Node) -> NodeRunner:
        """Return the runner of a user's node. A chain is compiled to a subgraph here."""
        subgraph = node.action if isinstance(node.action, Pregel) else None
        chain_steps: tuple[NodeRunner, ...] = ()
        in_branch = self.in_branch or node.name in self.gate_by_branch_node
        if isinstance(node.action, Chain):
            model = _chain_model(node, self.model.max_iterations)
            inner = type(self)(model, self.schema, None, in_branch)
            subgraph, chain_steps = inner.compile(None, ()), tuple(inner.runners.values())
        return NodeRunner(
            node=node,
            schema=self.schema,
            subgraph=subgraph,
            chain_steps=chain_steps,
            is_exit=self.model.successors[node.name] == [END] and not in_branch,
            in_branch=in_branch,
            is_chain_step=self.initial_values is None,
            max_passes=self.model.max_iterations if node.name in self.loop_heads else None,
            max_iterations=self.model.max_iterations,
        )

    def _add_entry(self) -> None:
        """Connect START to the user's first nodes, through NEW_RUN unless this is a chain."""
        if self.initial_values is None:
            self._add_outgoing_edge(START, START)
            return
        # A failure or a pause in NEW_RUN would lose its writes, so no user code may run in it. It
        # can do the first work of a static gate, but any other gate or router needs its own node.
        first_gate = self.gate_by_fork.get(START)
        static_gate = first_gate if first_gate and first_gate.is_static else None
        self._add_langgraph_node(NEW_RUN, NewRun(self.schema, self.initial_values, static_gate))
        self.graph.add_edge(START, NEW_RUN)
        if static_gate:
            self.gate_by_hidden_node[NEW_RUN] = static_gate
        elif first_gate or isinstance(self.model.links_from[START][0], Edge):
            self._add_outgoing_edge(START, NEW_RUN)
        else:
            self._add_langgraph_node(FIRST_CHOICE, _do_nothing)
            self.graph.add_edge(NEW_RUN, FIRST_CHOICE)
            self._add_outgoing_edge(START, FIRST_CHOICE)

    def _add_user_node(self, name: str) -> None:
        runner = self.runners[name]
        if gate := self.gate_by_branch_node.get(name):
            next_link = self.model.links_from[name][0]
            self._add_langgraph_node(name, self.branch_step_for(runner, gate.fan, next_link))
            self.graph.add_edge(name, gate.name)
        else:
            self._add_langgraph_node(name, NodeStep(runner))
            self._add_outgoing_edge(name, name)

    def _add_langgraph_node(self, name: str, action: object) -> None:
        self.graph.add_node(name, action, input_schema=self.full_state)

    def _add_outgoing_edge(self, name: str, compiled_name: str) -> None:
        """Add the link that leaves `name` in the model as an edge from the node `compiled_name`."""
        link = self.model.links_from[name][0]
        if name in self.gate_by_fork:
            self.graph.add_edge(compiled_name, self.gate_by_fork[name].name)
        elif isinstance(link, Route):
            router = as_router(Choice(link, self.schema).choose)
            self.graph.add_conditional_edges(compiled_name, router, list(link.targets))
        else:
            self.graph.add_edge(compiled_name, link.target)


async def _do_nothing(values: object) -> None:
    return None


def _chain_model(node: Node, max_iterations: int | None) -> GraphModel:
    """Return a chain as a linear graph.

    Each step is named after its function, so that a stored run cannot resume at a different one.
    """
    steps = [
        Node(f"{node.name}.{number}.{getattr(action, '__name__', 'step')}", action, at=node.at)
        for number, action in enumerate(node.action.steps, start=1)
    ]
    names = [START, *(step.name for step in steps), END]
    edges = tuple(Edge(*pair) for pair in pairwise(names))
    return GraphModel(tuple(steps), edges, max_iterations)
