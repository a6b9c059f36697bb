"""Can an agent, a model or the registry be reached? Each probe describes it, or raises.

None of them sends a message, so they start no work and cost nothing.
"""

from contextlib import suppress

import httpx

from fanflow.agents.addresses import is_url, origin_of, shown
from fanflow.agents.failures import HttpFailure
from fanflow.agents.llm import Agent, model_of
from fanflow.agents.providers import PROVIDERS
from fanflow.agents.reference import Reference
from fanflow.agents.registry import RegistryClient, UnknownAgent
from fanflow.errors import AgentError, FlowError


class Doubt(FlowError):
    """Nothing is known to be wrong, and something deserves a look."""


async def probe_agent(reference: str) -> str:
    agent = Reference(reference)
    try:
        peer, card = await agent.locate()
    except HttpFailure as failure:
        if not failure.is_denial:
            raise
        problem = f"{agent.name} is there, and shows its card only to a caller with a key"
        raise Doubt(problem, hint="make sure that its node passes headers=") from None
    if peer.transport:
        raise Doubt(f"{agent.shown} is a demo agent", hint="put in a real agent's URL or id")
    (interface,) = card.supported_interfaces
    if origin_of(httpx.URL(interface.url)) != peer.origin:
        try:
            await peer.get(interface.url)
        except HttpFailure as failure:
            if not failure.status:
                problem = f"the card of {agent.name} names {shown(interface.url)}, which is down"
                raise AgentError(problem, hint="correct the URL in the agent's card") from None
    protocol = f"A2A {interface.protocol_version}, {interface.protocol_binding}"
    return f"{agent.shown}{peer.quoted(card.name)} ({protocol})"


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
