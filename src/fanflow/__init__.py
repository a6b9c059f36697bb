"""Flows in which several agents work on one request at once, and their answers are merged."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage, HumanMessage

    from fanflow.calls.a2a.registry import RegistryClient
    from fanflow.calls.a2a.remote import Remote
    from fanflow.calls.call_agent import call_agent, call_agent_auto, create_registry_node
    from fanflow.calls.call_llm import call_llm
    from fanflow.calls.call_tool import call_tool
    from fanflow.calls.mcp.server import Mcp
    from fanflow.calls.models.agent import Agent
    from fanflow.calls.rate_limits import Limit
    from fanflow.engine.builder import GraphBuilder
    from fanflow.engine.flow_graph import FlowGraph
    from fanflow.errors import (
        AgentError,
        AgentTimeout,
        FlowError,
        InputRequired,
        InvalidGraph,
        JoinFailed,
    )
    from fanflow.graph.model import END, START, Join, chain
    from fanflow.graph.results import BranchResult
    from fanflow.graphfile.load import load_graph
    from fanflow.merges.final_answer import final_answer
    from fanflow.merges.vote import Vote
    from fanflow.server.app import create_app
    from fanflow.server.card import Card, Skill
    from fanflow.server.listen import serve
    from fanflow.settings import Settings, load_env
    from fanflow.state.attachments import attachments
    from fanflow.state.flow_state import FlowState, Update
    from fanflow.state.merging import branch_results, merge_results, runtime_output_text, tagged
    from fanflow.state.reading import (
        build_agent_context,
        extract_latest_files,
        extract_latest_output_data,
        extract_latest_text,
        extract_query,
    )
    from fanflow.usage import Usage

__all__ = [
    "END",
    "START",
    "AIMessage",
    "Agent",
    "AgentError",
    "AgentTimeout",
    "BranchResult",
    "Card",
    "FlowError",
    "FlowGraph",
    "FlowState",
    "GraphBuilder",
    "HumanMessage",
    "InputRequired",
    "InvalidGraph",
    "Join",
    "JoinFailed",
    "Limit",
    "Mcp",
    "RegistryClient",
    "Remote",
    "Settings",
    "Skill",
    "Update",
    "Usage",
    "Vote",
    "attachments",
    "branch_results",
    "build_agent_context",
    "call_agent",
    "call_agent_auto",
    "call_llm",
    "call_tool",
    "chain",
    "create_app",
    "create_registry_node",
    "extract_latest_files",
    "extract_latest_output_data",
    "extract_latest_text",
    "extract_query",
    "final_answer",
    "load_env",
    "load_graph",
    "merge_results",
    "runtime_output_text",
    "serve",
    "tagged",
]

# The A2A SDK's own spans are deprecated: they warn on import, and may record secrets in errors.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")

# Imported on first use: LangGraph and the A2A SDK take seconds, and `flow new` needs neither.
_EXPORTS_BY_MODULE = {
    "langchain_core.messages": "AIMessage HumanMessage",
    "fanflow.calls.call_agent": "call_agent call_agent_auto create_registry_node",
    "fanflow.calls.call_llm": "call_llm",
    "fanflow.calls.call_tool": "call_tool",
    "fanflow.calls.mcp.server": "Mcp",
    "fanflow.calls.models.agent": "Agent",
    "fanflow.calls.a2a.registry": "RegistryClient",
    "fanflow.calls.a2a.remote": "Remote",
    "fanflow.calls.rate_limits": "Limit",
    "fanflow.merges.final_answer": "final_answer",
    "fanflow.merges.vote": "Vote",
    "fanflow.usage": "Usage",
    "fanflow.state.attachments": "attachments",
    "fanflow.errors": "AgentError AgentTimeout FlowError InputRequired InvalidGraph JoinFailed",
    "fanflow.engine.builder": "GraphBuilder",
    "fanflow.engine.flow_graph": "FlowGraph",
    "fanflow.graph.model": "END START Join chain",
    "fanflow.graph.results": "BranchResult",
    "fanflow.state.merging": "branch_results merge_results tagged runtime_output_text",
    "fanflow.state.flow_state": "FlowState Update",
    "fanflow.state.reading": "build_agent_context extract_latest_output_data extract_latest_text "
    "extract_latest_files extract_query",
    "fanflow.server.app": "create_app",
    "fanflow.server.card": "Card Skill",
    "fanflow.server.listen": "serve",
    "fanflow.settings": "Settings load_env",
    "fanflow.graphfile.load": "load_graph",
}

if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS_BY_MODULE.items():
            if name in names.split():
                globals()[name] = getattr(import_module(module), name)
                return globals()[name]
        raise AttributeError(f"module 'fanflow' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
