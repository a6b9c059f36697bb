"""Does the one-off work of first calls at start-up, so that it is not counted as a branch's time.

Importing a provider's package takes about a second. Inside a branch, that would start hedges, use
up timeouts, and make a quick model look slow.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module

from fanflow.calls.mcp.server import defined_servers
from fanflow.calls.models.agent import Agent, defined_agents
from fanflow.extras import requiring_mcp
from fanflow.threads import in_thread

# The modules that the libraries import only when they make their first call.
ANYIO_BACKEND = "anyio._backends._asyncio"
MODEL_MODULES = (
    ANYIO_BACKEND,
    "langchain_core.messages.block_translators.langchain_v0",
    "langchain_core.runnables.fallbacks",
    "langchain_core.tracers.context",
    "langchain_core.tracers.stdout",
)
A2A_MODULES = (
    ANYIO_BACKEND,
    "httpcore",
    "a2a.compat.v0_3.jsonrpc_transport",
    "a2a.compat.v0_3.rest_transport",
    "fanflow.calls.a2a.relay",
)

_Step = Callable[[], object]


async def preload_callees() -> None:
    """Import the packages and create the clients that the loaded flow's calls will need.

    This covers each Agent and Mcp that exists by now, and A2A if a function that calls agents has
    been imported. Nothing is sent, and no MCP command is started.
    """
    if steps := list(_steps()):
        # A thread keeps the event loop free, as the flow may be mounted in a running app.
        await in_thread(_run_steps, steps)


def _steps() -> Iterator[_Step]:
    for agent in list(defined_agents):
        yield partial(_load_model, agent)
    if defined_servers:
        yield _load_mcp_client
    # An A2A agent is usually a plain string, so unlike Agents and Mcps there is no list of them.
    if "fanflow.calls.call_agent" in sys.modules:
        yield partial(_load_ssl_and_modules, *A2A_MODULES)


def _run_steps(steps: list[_Step]) -> None:
    for step in steps:
        # A missing package or key must fail only the branch that needs it, when it calls.
        with suppress(Exception):
            step()


def _load_model(agent: Agent) -> None:
    from fanflow.calls.models.chat_models import chat_model_of
    from fanflow.calls.models.prices import has_price

    if agent.options.get("validate_model_on_init"):  # Creating this model sends a request.
        import_module("langchain_ollama")
    else:
        chat_model_of(agent).connect()
    has_price(agent)  # This loads the table of prices.
    if agent.tools:
        import_module("fanflow.calls.models.tool_loop")
    _load_ssl_and_modules(*MODEL_MODULES)


def _load_mcp_client() -> None:
    with requiring_mcp("an Mcp"):
        _load_ssl_and_modules("fanflow.calls.mcp.client", ANYIO_BACKEND)


def _load_ssl_and_modules(*modules: str) -> None:
    from fanflow.calls.proxy_and_tls import ssl_context

    ssl_context()
    for module in modules:
        import_module(module)
