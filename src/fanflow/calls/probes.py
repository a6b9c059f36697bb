"""Can an agent, a model or the registry be reached? Each probe describes it, or raises.

None of them sends a message, so they start no work and cost nothing.
"""

from contextlib import suppress

from a2a.types import AgentCard, GetTaskRequest

from fanflow.calls.a2a.card_search import Found
from fanflow.calls.a2a.cards import transport_for
from fanflow.calls.a2a.locate import Reference
from fanflow.calls.a2a.registry import RegistryClient, UnknownAgent
from fanflow.calls.http import Server
from fanflow.calls.models.agent import Agent, model_of
from fanflow.calls.models.providers import PROVIDERS
from fanflow.calls.retry import HttpFailure
from fanflow.errors import AgentError, FlowError
from fanflow.urls import is_url, origin_of, shown


class Doubt(FlowError):
    """Nothing is known to be wrong, and something deserves a look."""


async def probe_agent(reference: str) -> str:
    agent = Reference(reference)
    try:
        found = await agent.locate()
    except HttpFailure as failure:
        if not failure.is_denial:
            raise
        problem = f"{agent.name} is there, and shows its card only to a caller with a key"
        raise Doubt(problem, hint="make sure that its node passes headers=") from None
    server, card = found.server, found.card
    if server.transport:
        raise Doubt(f"{agent.shown} is a demo agent", hint="put in a real agent's URL or id")
    (interface,) = card.supported_interfaces
    if origin_of(found.named) != server.origin:
        raise await _astray(agent.name, found)
    protocol = f"A2A {interface.protocol_version}, {interface.protocol_binding}"
    return f"{agent.shown}{server.quoted(card.name)} ({protocol})"


async def _astray(name: str, found: Found) -> FlowError:
    """Where calls go, when a card names an address that it did not come from."""
    problem = f"the card of {name} names {shown(str(found.named))}"
    hint = "correct the URL in the agent's card"
    if found.spare and not await _answers(found.server, found.card):
        if not await _answers(found.server, found.spare):
            return AgentError(f"{problem}, which is down", hint=hint)
        used = shown(found.spare.supported_interfaces[0].url)
        return Doubt(
            f"{problem}; calls go to {used}, as no agent answers beside the card",
            hint="if that is the agent that you mean, give its address",
        )
    used = shown(found.card.supported_interfaces[0].url)
    return Doubt(f"{problem}; calls go to {used}, where the card came from", hint=hint)


async def _answers(server: Server, card: AgentCard) -> bool:
    """Asked for a task that it does not have, an agent says so in one way or another."""
    request = GetTaskRequest(tenant=card.supported_interfaces[0].tenant, id="fanflow-doctor")
    try:
        with server.translating():
            async with server.client() as http:
                await transport_for(card, http).get_task(request)
    except AgentError as error:
        return not (isinstance(error, HttpFailure) and (error.is_absent or not error.status))
    return True


async def probe_model(agent: Agent) -> str:
    if not isinstance(agent.model, str):
        problem = (
            f"{type(agent.model).__name__} is a LangChain model of your own, and was not tried"
        )
        raise Doubt(problem, hint="try it with `flow run`")
    model = await model_of(agent)
    with model.translating():
        await PROVIDERS[agent.provider].look_up(model.chat, agent.model)
    return f"the {agent.provider} model {agent.model}"


async def probe_registry(host: str) -> str:
    """Registries have no common health check, but one that lacks an id has answered."""
    with suppress(UnknownAgent):
        await RegistryClient(host).resolve_url("fanflow-doctor")
    return shown(host) if is_url(host) else f"the file {host}"
