"""Checks of whether an agent, a model, an MCP server or the registry can be reached.

Each probe returns a description of its target, or raises. None sends a message, so they start no
work and cost nothing.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from a2a.types import GetTaskRequest
from langchain_core.messages import HumanMessage

from fanflow.calls.a2a.cards import Interface, transport_for
from fanflow.calls.a2a.discovery import NO_KEY_HINT, AgentLocator, LocatedAgent
from fanflow.calls.a2a.registry import RegistryClient, UnknownAgent
from fanflow.calls.a2a.remote import Remote, reference_of
from fanflow.calls.http import Server, origin_of
from fanflow.calls.mcp.server import Mcp, find_tool
from fanflow.calls.mcp.transport import McpTransport
from fanflow.calls.models.agent import Agent, model_name
from fanflow.calls.models.chat_models import chat_model_of
from fanflow.calls.request import Request
from fanflow.calls.retry import HttpFailure
from fanflow.calls.sanitize import quote_reason
from fanflow.calls.send import send
from fanflow.errors import AgentError, FlowError
from fanflow.log import hiding_logged_urls
from fanflow.settings import Settings
from fanflow.threads import in_thread
from fanflow.urls import WILDCARD_HOSTS, begins_as_url, display_address, is_http_url, is_loopback

_KEY_OR_HEADERS_HINT = f"{NO_KEY_HINT}, unless its node passes headers="
CALLS_ITSELF = "a flow that calls itself is a cycle"


class ProbeWarning(FlowError):
    """A finding that is not a failure, but that the user should look at."""


async def probe_agent(reference: str | Remote, flow_name: str | None = None) -> str:
    """Check an agent's card, address and key. `flow_name` is the name on this flow's own card."""
    locator = AgentLocator(reference)
    try:
        located = await locator.locate()
    except HttpFailure as failure:
        if locator.key_env or not failure.is_access_denied:
            raise
        problem = f"{locator.name} is reachable, but shows its card only to a caller with a key"
        raise ProbeWarning(problem, hint=_KEY_OR_HEADERS_HINT) from None
    server, interface = located.server, located.interfaces[0]
    shown = display_address(locator.reference)
    if server.transport:
        raise ProbeWarning(f"{shown} is a demo agent", hint="put in a real agent's URL or id")
    if interface.agent_name == flow_name:
        raise ProbeWarning(
            f"{shown} has this flow's name: {CALLS_ITSELF}", hint="check that it is not this flow"
        )
    if locator.key_env:  # Most cards are public, so reading one does not test the key.
        error = await _get_task_error(server, interface)
        if isinstance(error, HttpFailure) and error.is_access_denied:
            raise error
    if origin_of(located.advertised_url) != server.origin:
        raise await _address_mismatch(locator.name, located)
    if located.requires_key and not (locator.key_env or server.headers):
        raise ProbeWarning(
            f"{locator.name} is reachable, but its card asks for a key", hint=_KEY_OR_HEADERS_HINT
        )
    protocol = f"A2A {interface.version}, {interface.binding}"
    protocol += f", with {locator.key_env}" if locator.key_env else ""
    # The card's name tells agents on one host apart, so it is shown even if the path contains it.
    return f"{shown}{quote_reason(interface.agent_name, [locator.key])} ({protocol})"


async def probe_model(agent: Agent) -> str:
    """Check that the model's provider can be reached, accepts the key and has the model."""
    name, model = model_name(agent), chat_model_of(agent)
    if not isinstance(agent.model, str):
        problem = f"{name} is a LangChain model of your own, and was not checked"
        raise ProbeWarning(problem, hint="try it with `flow run`")
    chat = await in_thread(model.connect)
    try:
        with hiding_logged_urls():
            await _look_up_model(chat, agent.provider, name)
    except Exception as error:
        raise model.explain(error) from None
    return f"the {agent.provider} model {name}"


async def probe_mcp(server: Mcp, called_tools: Iterable[str]) -> str:
    """Check that an MCP server lists its tools, and that `called_tools` are among them."""
    listing = Request(callee=server, messages=[HumanMessage("")], timeout=None, timeout_hint="")
    tools = (await send(listing, McpTransport())).data
    for name in called_tools:
        find_tool(name, tools, server)
    if not tools:
        raise ProbeWarning(
            f"the MCP server {server} has no tools", hint="check that it is the right server"
        )
    return f"the MCP server {server} ({len(tools)} tool{'s' * (len(tools) > 1)})"


async def probe_registry(host: str) -> str:
    """Check that the registry answers.

    Registries have no common health check, so this looks up an id that does not exist.
    """
    with suppress(UnknownAgent):
        await RegistryClient(host).resolve_url("fanflow-doctor")
    return display_address(host) if begins_as_url(host) else f"the file {host}"


def is_own_address(reference: str | Remote, settings: Settings) -> bool:
    """Return whether `reference` is the address at which `flow serve` would serve this flow."""
    if not is_http_url(address := reference_of(reference)):
        return False
    url, public = urlsplit(address), urlsplit(settings.public_url or "")
    if url.netloc == public.netloc and url.path.rstrip("/") == public.path.rstrip("/"):
        return True
    host = str(url.hostname)
    return url.port == settings.port and (
        is_loopback(host) or host in (settings.host, *WILDCARD_HOSTS)
    )


async def _address_mismatch(name: str, located: LocatedAgent) -> FlowError:
    """Report a card that names an address other than the one it came from, and where calls go."""
    problem = f"the card of {name} names {display_address(str(located.advertised_url))}"
    hint = "correct the URL in the agent's card"
    for interface in located.interfaces:
        if await _has_agent(located.server, interface):
            used, why = interface.url, "where the card came from"
            if used == str(located.advertised_url):
                why = "as no agent answers where the card came from"
                hint = "if that is intended, use that address as the agent's URL"
            return ProbeWarning(f"{problem}; calls go to {display_address(used)}, {why}", hint=hint)
    return AgentError(f"{problem}, which is down", hint=hint)


async def _has_agent(server: Server, interface: Interface) -> bool:
    failure = await _get_task_error(server, interface)
    if isinstance(failure, HttpFailure):
        return bool(failure.status) and not failure.is_wrong_address
    return True


async def _get_task_error(server: Server, interface: Interface) -> AgentError | None:
    """Ask for a nonexistent task. The error shows whether an agent is there and accepts the key."""
    request = GetTaskRequest(tenant=interface.tenant, id="fanflow-doctor")
    try:
        with server.translating_errors():
            async with server.client() as http:
                await transport_for(interface, http).get_task(request)
    except AgentError as error:
        return error
    return None


async def _look_up_model(chat: Any, provider: str, name: str) -> None:
    """Request the model's details, which costs nothing and fails in the same ways as a call."""
    if provider == "ollama":
        await chat._async_client.show(name)
    elif provider == "anthropic":
        await chat._async_client.models.retrieve(name)
    # Many servers can list their models but not retrieve one, so the list is tried first.
    elif name not in [model.id async for model in chat.root_async_client.models.list()]:
        await chat.root_async_client.models.retrieve(name)
