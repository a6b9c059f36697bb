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

from fanflow.graph.branch import BranchStep
from fanflow.graph.compiled import FlowGraph
from fanflow.graph.embedding import AnyGraph
from fanflow.graph.fan_outs import find_fan_outs
from fanflow.graph.gate import Gate
from fanflow.graph.model import END, START, Chain, Edge, GraphModel, Node, Route
from fanflow.graph.paths import back_edges
from fanflow.graph.records import ANSWERS, JOURNAL, LATEST, PASSES, PROGRESS, REPORTS, RESULTS
from fanflow.graph.schema import Schema
from fanflow.graph.steps import Choice, LoneStep, NewTurn
from fanflow.graph.work import Work

NEW_TURN = "__new_turn__"
OUR_CHANNELS = {
    PROGRESS: Any,
    RESULTS: Any,
    LATEST: Any,
    ANSWERS: Any,
    REPORTS: Annotated[list[Any], Topic(dict)],
    PASSES: Annotated[dict[str, int], operator.or_],
    JOURNAL: Annotated[list[Any], operator.add],
}


def lower(
    model: GraphModel,
    state: type[Any],
    *,
    checkpointer: Checkpointer = None,
    fresh: Mapping[str, Any] | None = None,
    private: Collection[str] = (),
) -> FlowGraph:
    """Each turn starts with the values in `fresh`. Callers are not shown the `private` keys."""
    schema = Schema(state)
    lowering = _Lowering(model, schema, NewTurn(schema, fresh or {}))
    return lowering.compile(checkpointer, private)


class _Lowering:
    """A chain has no `new_turn`, being only ever a part of one."""

    def __init__(self, model: GraphModel, schema: Schema, new_turn: NewTurn | None) -> None:
        self.model = model
        self.schema = schema
        self.new_turn = new_turn
        self.fan_outs = find_fan_outs(model)
        self.gates = {fan.fork: f"__fan_out_from_{fan.fork}__" for fan in self.fan_outs}
        self.fan_of = {name: fan for fan in self.fan_outs for name in fan.members}
        self.loop_heads = {target for _, target in back_edges(START, model.successors)}
        self.work = {node.name: self._work(node) for node in model.nodes}
        keys = {**get_type_hints(schema.state, include_extras=True), **OUR_CHANNELS}
        self.whole_state = cast(Any, TypedDict)(schema.state.__name__, keys, total=False)
        self.graph: Any = StateGraph(
            self.whole_state, input_schema=schema.state, output_schema=schema.state
        )

    def compile(self, checkpointer: Checkpointer, private: Collection[str]) -> FlowGraph:
        self._add_entry()
        self._add_gates()
        for node in self.model.nodes:
            self._add_node(node.name)
        compiled = self.graph.compile(checkpointer)
        for name, node in compiled.nodes.items():
            if name not in self.work:
                node.tags = [TAG_HIDDEN]
            elif subgraph := self.work[name].subgraph:
                node.subgraphs = [subgraph]
        shown = [key for key in self.schema.channels if key not in private]
        attributes = {**vars(compiled), "output_channels": shown, "stream_channels": shown}
        attributes.pop("__orig_class__", None)
        return FlowGraph(_model=self.model, _schema=self.schema, **attributes)

    def _add_entry(self) -> None:
        if self.new_turn:
            self._add_step(NEW_TURN, self.new_turn)
            self.graph.add_edge(START, NEW_TURN)
        self._add_way_on(START, NEW_TURN if self.new_turn else START)

    def _add_gates(self) -> None:
        for fan in self.fan_outs:
            gate, name = Gate(fan, self.model, self.schema), self.gates[fan.fork]
            self._add_step(name, gate)
            self.graph.add_conditional_edges(name, gate.onward, [*fan.members, fan.join])

    def _add_node(self, name: str) -> None:
        if fan := self.fan_of.get(name):
            self._add_step(name, BranchStep(self.work[name], fan, self.model.links_from[name][0]))
            self.graph.add_edge(name, self.gates[fan.fork])
        else:
            self._add_step(name, LoneStep(self.work[name]))
            self._add_way_on(name, name)

    def _add_step(self, name: str, step: object) -> None:
        self.graph.add_node(name, step, input_schema=self.whole_state)

    def _add_way_on(self, name: str, lowered_name: str) -> None:
        link = self.model.links_from[name][0]
        if name in self.gates:
            self.graph.add_edge(lowered_name, self.gates[name])
        elif isinstance(link, Route):
            choice = Choice(link, self.schema)
            self.graph.add_conditional_edges(lowered_name, choice, list(link.targets))
        else:
            self.graph.add_edge(lowered_name, link.target)

    def _work(self, node: Node) -> Work:
        return Work(
            node=node,
            schema=self.schema,
            subgraph=self._subgraph(node),
            is_exit=self.model.successors[node.name] == [END] and node.name not in self.fan_of,
            is_chain_step=self.new_turn is None,
            max_passes=self.model.max_iterations if node.name in self.loop_heads else None,
        )

    def _subgraph(self, node: Node) -> AnyGraph | None:
        if isinstance(node.action, Chain):
            return _Lowering(_chain_model(node), self.schema, None).compile(None, ())
        return node.action if isinstance(node.action, Pregel) else None


def _chain_model(node: Node) -> GraphModel:
    """Steps are named for their functions, so that a stored run cannot resume at another one."""
    steps = [
        Node(f"{node.name}.{number}.{getattr(action, '__name__', 'step')}", action, at=node.at)
        for number, action in enumerate(node.action.steps, start=1)
    ]
    names = [START, *(step.name for step in steps), END]
    return GraphModel(tuple(steps), tuple(Edge(*pair) for pair in pairwise(names)))
