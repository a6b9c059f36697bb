"""`load_graph`, which builds a runnable graph from a graph file."""

import os
import pkgutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from langgraph.types import Checkpointer

from fanflow.calls.mcp.server import Mcp
from fanflow.calls.models.agent import Agent
from fanflow.engine.compile import compile_graph
from fanflow.engine.flow_graph import FlowGraph
from fanflow.errors import FlowError, InvalidGraph, Problem, did_you_mean
from fanflow.graph.fan_outs import find_fan_outs
from fanflow.graph.model import GraphModel, Node
from fanflow.graphfile.file_graph import FileGraph
from fanflow.graphfile.format.fields import FINALIZE, FileNode, tool_id
from fanflow.graphfile.format.loops import find_loops, with_loop_exits
from fanflow.graphfile.format.outline import Outline
from fanflow.graphfile.format.to_graph import to_graph_model
from fanflow.graphfile.read import read_file
from fanflow.graphfile.runtime.answer_schema import AnswerSchema, answer_schema_for, verdict_fields
from fanflow.graphfile.runtime.approval import with_pauses
from fanflow.graphfile.runtime.artifacts import FinalWork
from fanflow.graphfile.runtime.callees import Callees
from fanflow.graphfile.runtime.model_node import ModelCaller, retries_each_call
from fanflow.graphfile.runtime.nodes import (
    AgentWork,
    FileNodeWork,
    JudgeWork,
    ModelWork,
    PythonWork,
)
from fanflow.graphfile.runtime.prompts import judge_task, step_task
from fanflow.graphfile.runtime.state import PRIVATE_KEYS, initial_values, state_class
from fanflow.graphfile.runtime.tools import FILE_WRITE_ID, Tools, allowed_tools, index_tools
from fanflow.graphfile.runtime.votes import VoteWork
from fanflow.log import log
from fanflow.project import is_from_an_import, problem_of


def load_graph(
    path: str | os.PathLike[str],
    *,
    agent: Agent | None = None,
    tools: Tools = (),
    checkpointer: Checkpointer = None,
) -> FlowGraph:
    """Build the graph in a YAML or compiled file, raising InvalidGraph with all its problems.

    `agent` is the model of its llm and judge nodes, unless they name their own. `tools` maps the
    names that the file uses, such as `web.search`, to functions or LangChain tools.
    """
    if not isinstance(agent, Agent | None):
        message = f"load_graph needs an Agent, not a {type(agent).__name__}"
        raise FlowError(message, code="INVALID_ARGUMENT", hint="give agent=Agent(model)")
    if agent and agent.output is not None:
        message, hint = "a graph file's Agent cannot have an `output`", "use `writes_state`"
        raise FlowError(message, code="INVALID_ARGUMENT", hint=hint)
    checked = read_file(Path(path))
    loader = _Loader(checked.outline, agent, tools)
    if problems := list(loader.problems()):
        raise InvalidGraph([*checked.warnings, *problems])
    for warning in checked.warnings:
        log.warning("%s (%s)", warning.message, warning.at)
    graph = compile_graph(
        loader.runnable_model(),
        loader.state,
        checkpointer=checkpointer,
        initial_values=initial_values(checked.outline.file.state_schema),
        private_keys=PRIVATE_KEYS,
    )
    return FileGraph(_checked_file=checked, **vars(graph))


class _Loader:
    """Gives each node of a checked file the action that it runs."""

    def __init__(self, outline: Outline, agent: Agent | None, tools: Tools) -> None:
        self.outline = outline
        self.file = outline.file
        self.agent = agent
        self.callees = Callees(agent)
        agent_tools = agent.tools if agent else ()
        self.servers = [each for each in agent_tools if isinstance(each, Mcp)]
        self.toolbox = index_tools(
            tools, [each for each in agent_tools if not isinstance(each, Mcp)]
        )
        self.state = state_class(self.file.state_schema)
        self.model = to_graph_model(outline)
        self.loops = find_loops(self.model)
        self.in_branches = {name for fan in find_fan_outs(self.model) for name in fan.members}

    def problems(self) -> Iterator[Problem]:
        """Yield a problem for each model, tool or function that the file needs and lacks."""
        needing_agent = [node for node in self.file.nodes if node.uses_model and not node.model]
        if needing_agent and not self.agent:
            name, hint = needing_agent[0].id, "give load_graph an `agent`, or the node a `model`"
            message = f'node "{name}" needs a model'
            yield Problem("INVALID_ARGUMENT", message, hint, self.outline.place(name))
        for node in needing_agent if self.agent and not isinstance(self.agent.model, str) else ():
            if node.base_url or node.key_env or node.options:
                message = f'node "{node.id}" cannot change a LangChain model of your own'
                hint = "give the node a `model` and a `provider`"
                yield Problem("INVALID_ARGUMENT", message, hint, self.outline.place(node.id))
        for node in self.file.nodes:
            yield from self._unknown_tool(node)
            yield from self._unknown_function(node)

    def _unknown_tool(self, node: FileNode) -> Iterator[Problem]:
        tool = node.runner.force_tool
        if tool and not self.servers and tool_id(tool) not in (*self.toolbox, FILE_WRITE_ID):
            message = f'node "{node.id}" forces {tool}, which the project does not supply'
            hint = (
                did_you_mean(tool, self.toolbox) or f'give load_graph tools={{"{tool}": function}}'
            )
            at = self.outline.place(node.id, "runner", "force_tool")
            yield Problem("UNKNOWN_TOOL", message, hint, at)

    def _unknown_function(self, node: FileNode) -> Iterator[Problem]:
        try:
            if node.call and not callable(pkgutil.resolve_name(node.call)):
                raise TypeError("it is not a function")
        except Exception as error:
            if isinstance(error, SyntaxError) or is_from_an_import(error):
                yield problem_of(error)
            else:
                message = f'node "{node.id}" cannot call {node.call}: {error}'
                hint = "name a module of the project and a function in it"
                yield Problem(
                    "UNKNOWN_FUNCTION", message, hint, self.outline.place(node.id, "call")
                )

    def runnable_model(self) -> GraphModel:
        """Return the graph model with real actions in place of those that do nothing."""
        return replace(with_loop_exits(self.model), nodes=tuple(map(self._node, self.model.nodes)))

    def _node(self, declared: Node) -> Node:
        if declared.name == FINALIZE:
            return replace(declared, action=FinalWork(self.file))
        for block in self.outline.blocks:
            if declared.merge and declared.name == block.group.vote_node:
                voters = [*filter(None, self.outline.voters(block).values())]
                return replace(
                    declared, action=VoteWork(block.group, declared.merge, voters, self.file)
                )
        if not (node := self.outline.nodes.get(declared.name)):
            return declared
        tools = allowed_tools(node, self.toolbox, in_branch=node.id in self.in_branches)
        retries = 0 if retries_each_call(node, tools or self.servers) else node.retries
        work = replace(declared, action=self._work(node, tools), retries=retries)
        return with_pauses(work, node, self.state)

    def _work(self, node: FileNode, tools: list[str]) -> FileNodeWork:
        schema, at = (
            answer_schema_for(node.writes_state, self.file.state_schema),
            self.outline.place(node.id),
        )
        if node.call:
            return PythonWork(node, schema, at, pkgutil.resolve_name(node.call))
        if node.agent:
            is_voter = any(node in self.outline.voters(b).values() for b in self.outline.blocks)
            return AgentWork(
                node, schema, at, self.callees.remote_for(node), self.file.defaults, is_voter
            )
        if node.kind == "judge":
            return self._judge(node, schema, at)
        return ModelWork(
            node, schema, at, self._caller(node, schema, tools), step_task(node, self.file)
        )

    def _judge(self, node: FileNode, schema: AnswerSchema, at: str) -> JudgeWork:
        routes = self.outline.routes_of(node)
        schema = replace(schema, fields={**schema.fields, **verdict_fields(routes)})
        next_nodes: dict[str, list[str]] = {}
        for edge in self.outline.edges_from[node.id].values():
            next_nodes.setdefault(str(edge.route), []).append(edge.target)
        return JudgeWork(
            node,
            schema,
            at,
            self._caller(node, schema, []),
            judge_task(node, self.file, routes),
            next_nodes,
            self.loops.get(node.id),
            self.file.defaults.max_iterations,
        )

    def _caller(self, node: FileNode, schema: AnswerSchema, tools: list[str]) -> ModelCaller:
        agent, defaults = self.callees.model_for(node), self.file.defaults
        return ModelCaller(
            agent=agent,
            node=node,
            defaults=defaults,
            schema=schema,
            supplied=self.toolbox,
            tools=tools,
            servers=self.servers if node.kind == "llm" else (),
            in_branch=node.id in self.in_branches,
        )
