"""From a checked graph model to LangGraph."""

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
from fanflow.engine.node import Choice, NodeStep, NodeWork
from fanflow.engine.schema import Schema
from fanflow.graph.fan_outs import FanOut, find_fan_outs
from fanflow.graph.model import END, START, Chain, Edge, GraphModel, Link, Node, Route
from fanflow.graph.paths import back_edges
from fanflow.langgraph_private import route_by, routing, skip_idle_callbacks
from fanflow.state.channels import (
    ANSWERS,
    ASKED,
    CONVERSATION,
    LATEST,
    PASSES,
    PROGRESS,
    REPORTS,
    RESULTS,
    WRITE_LOG,
)

NEW_RUN = "__new_turn__"
FIRST_CHOICE = "__choice_from_start__"
OUR_CHANNELS = {
    PROGRESS: Any,
    RESULTS: Any,
    LATEST: Any,
    ANSWERS: Any,
    CONVERSATION: Any,
    ASKED: Annotated[dict[str, Any], operator.or_],
    REPORTS: Annotated[list[Any], Topic(dict)],
    PASSES: Annotated[dict[str, int], operator.or_],
    WRITE_LOG: Annotated[list[Any], operator.add],
}


def compile_graph(
    model: GraphModel,
    state: type[Any],
    *,
    checkpointer: Checkpointer = None,
    fresh: Mapping[str, Any] | None = None,
    private: Collection[str] = (),
) -> FlowGraph:
    """Each run starts with the values in `fresh`. Callers are not shown the `private` keys."""
    return Compiler(model, Schema(state), fresh or {}).compile(checkpointer, private)


class Compiler:
    """`fresh` is None for a chain, which starts no run, and may be `in_branch` as a whole.

    A subclass that gives other gates, steps or work makes the same graph run another way.
    """

    def __init__(
        self,
        model: GraphModel,
        schema: Schema,
        fresh: Mapping[str, Any] | None,
        in_branch: bool = False,
    ) -> None:
        self.model = model
        self.schema = schema
        self.fresh = fresh
        self.in_branch = in_branch
        self.gates = {fan.fork: self.gate_for(fan) for fan in find_fan_outs(model)}
        self.gate_of = {name: gate for gate in self.gates.values() for name in gate.fan.members}
        self.gate_in = {gate.name: gate for gate in self.gates.values()}
        self.loop_heads = {target for _, target in back_edges(START, model.successors)}
        self.work = {node.name: self.work_for(node) for node in model.nodes}
        keys = {**get_type_hints(schema.state, include_extras=True), **OUR_CHANNELS}
        self.whole_state = cast(Any, TypedDict)(schema.state.__name__, keys, total=False)
        self.graph: Any = StateGraph(
            self.whole_state, input_schema=schema.state, output_schema=schema.state
        )

    def compile(self, checkpointer: Checkpointer, private: Collection[str]) -> FlowGraph:
        self._add_entry()
        for gate in self.gates.values():
            self._add_step(gate.name, gate)
        for node in self.model.nodes:
            self._add_node(node.name)
        compiled = self.graph.compile(checkpointer)
        for name, node in compiled.nodes.items():
            if name in self.gate_in:
                route_by(node, PROGRESS, self.gate_in[name].onward)
            skip_idle_callbacks(node)
            if name not in self.work:
                node.tags = [TAG_HIDDEN]
            elif subgraph := self.work[name].subgraph:
                node.subgraphs = [subgraph]
        shown = [key for key in self.schema.channels if key not in private]
        attributes = {**vars(compiled), "output_channels": shown, "stream_channels": shown}
        attributes.pop("__orig_class__", None)
        return FlowGraph(_model=self.model, _schema=self.schema, _fresh=self.fresh, **attributes)

    def gate_for(self, fan: FanOut) -> Gate:
        return Gate(fan, self.model, self.schema)

    def step_for(self, work: NodeWork, fan: FanOut, onward: Link) -> BranchStep:
        return BranchStep(work, fan, onward)

    @classmethod
    def again(cls, graph: FlowGraph) -> FlowGraph:
        """A built graph, lowered by this class, and with no checkpointer."""
        private = set(graph._schema.channels) - set(graph.output_channels)
        lowered = cls(graph._model, graph._schema, graph._fresh).compile(None, private)
        return graph.copy({**vars(lowered), "config": graph.config})

    def _add_entry(self) -> None:
        if self.fresh is None:
            self._add_way_on(START, START)
            return
        # NEW_RUN runs none of the user's code, whose failure or pause would lose what it wrote.
        gate = self.gates[START] if START in self.gates and self.gates[START].is_fixed else None
        self._add_step(NEW_RUN, NewRun(self.schema, self.fresh, gate))
        self.graph.add_edge(START, NEW_RUN)
        if gate:
            self.gate_in[NEW_RUN] = gate
        elif START in self.gates or isinstance(self.model.links_from[START][0], Edge):
            self._add_way_on(START, NEW_RUN)
        else:
            self._add_step(FIRST_CHOICE, _nothing)
            self.graph.add_edge(NEW_RUN, FIRST_CHOICE)
            self._add_way_on(START, FIRST_CHOICE)

    def _add_node(self, name: str) -> None:
        if gate := self.gate_of.get(name):
            onward = self.model.links_from[name][0]
            self._add_step(name, self.step_for(self.work[name], gate.fan, onward))
            self.graph.add_edge(name, gate.name)
        else:
            self._add_step(name, NodeStep(self.work[name]))
            self._add_way_on(name, name)

    def _add_step(self, name: str, step: object) -> None:
        self.graph.add_node(name, step, input_schema=self.whole_state)

    def _add_way_on(self, name: str, lowered_name: str) -> None:
        link = self.model.links_from[name][0]
        if name in self.gates:
            self.graph.add_edge(lowered_name, self.gates[name].name)
        elif isinstance(link, Route):
            choice = routing(Choice(link, self.schema).choose)
            self.graph.add_conditional_edges(lowered_name, choice, list(link.targets))
        else:
            self.graph.add_edge(lowered_name, link.target)

    def work_for(self, node: Node) -> NodeWork:
        subgraph = node.action if isinstance(node.action, Pregel) else None
        steps: tuple[NodeWork, ...] = ()
        in_branch = self.in_branch or node.name in self.gate_of
        if isinstance(node.action, Chain):
            inner = type(self)(_chain_model(node), self.schema, None, in_branch)
            subgraph, steps = inner.compile(None, ()), tuple(inner.work.values())
        return NodeWork(
            node=node,
            schema=self.schema,
            subgraph=subgraph,
            steps=steps,
            is_exit=self.model.successors[node.name] == [END] and not in_branch,
            in_branch=in_branch,
            is_chain_step=self.fresh is None,
            max_passes=self.model.max_iterations if node.name in self.loop_heads else None,
        )


async def _nothing(values: object) -> None:
    return None


def _chain_model(node: Node) -> GraphModel:
    """Steps are named for their functions, so that a stored run cannot resume at another one."""
    steps = [
        Node(f"{node.name}.{number}.{getattr(action, '__name__', 'step')}", action, at=node.at)
        for number, action in enumerate(node.action.steps, start=1)
    ]
    names = [START, *(step.name for step in steps), END]
    return GraphModel(tuple(steps), tuple(Edge(*pair) for pair in pairwise(names)))
