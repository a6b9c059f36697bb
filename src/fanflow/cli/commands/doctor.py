"""`flow doctor`: check that everything the project calls can be reached."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING

import typer
from rich.text import Text

from fanflow.cli.console import out
from fanflow.errors import FlowError
from fanflow.project import enter_project, flow_name_and_id, package_of

if TYPE_CHECKING:
    from fanflow.settings import Settings

TIME_LIMIT = 20.0
COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


def doctor() -> None:
    """Check that this project can reach its agents, models, MCP servers and database."""
    import asyncio

    if not asyncio.run(_run_probes(_probes(enter_project()))):
        raise typer.Exit(1)


def _probes(settings: Settings) -> list[tuple[str, Awaitable[str]]]:
    """Return each check's label and coroutine, in the order in which they are printed."""
    from fanflow.calls.models.agent import Agent
    from fanflow.doctor.inventory import agents_in_use, mcp_servers_in_use, unnamed_callees
    from fanflow.doctor.probes import (
        is_own_address,
        probe_agent,
        probe_mcp,
        probe_model,
        probe_registry,
    )
    from fanflow.runs.service import check_database

    own_name, _ = flow_name_and_id()
    probes: list[tuple[str, Awaitable[str]]] = []
    for name, agent in agents_in_use():
        if isinstance(agent, Agent):
            probes.append((name, probe_model(agent)))
        elif is_own_address(agent, settings):
            probes += [(name, _warn_of_own_address()), (name, probe_agent(agent))]
        else:
            probes.append((name, probe_agent(agent, own_name)))
    probes += [(name, probe_mcp(mcp, tools)) for name, mcp, tools in mcp_servers_in_use()]
    probes += [(at, _warn_of_unchecked_callee()) for at in unnamed_callees()]
    if settings.registry_host:
        probes.append(("registry", probe_registry(settings.registry_host)))
    return [*probes, ("database", check_database(settings))]


async def _warn_of_own_address() -> str:
    from fanflow.doctor.probes import CALLS_ITSELF, ProbeWarning

    hint = "move that agent to another port, or this flow with FLOW_PORT"
    raise ProbeWarning(f"`flow serve` listens at this address, and {CALLS_ITSELF}", hint=hint)


async def _warn_of_unchecked_callee() -> str:
    from fanflow.doctor.probes import ProbeWarning

    hint = f"make its Agent, Remote or Mcp a constant in {package_of()}/config.py"
    raise ProbeWarning("the callee created here was not checked", hint=hint)


async def _run_probes(probes: list[tuple[str, Awaitable[str]]]) -> bool:
    """Run the probes concurrently, print their results in order, and return whether none failed."""
    import asyncio

    running = [(name, asyncio.create_task(_run_probe(probe))) for name, probe in probes]
    width = max(len(name) for name, _ in probes)
    statuses = set()
    for name, task in running:
        status, message = await task
        statuses.add(status)
        line = f"  {name:{width}}  {' '.join(message.split())}"
        out.print(Text.assemble((f"{status:4}", f"bold {COLOURS[status]}"), line))
    return "FAIL" not in statuses


async def _run_probe(probe: Awaitable[str]) -> tuple[str, str]:
    """Return a probe's status (`ok`, `warn` or `FAIL`) and its message."""
    from fanflow.calls.retry import time_limit
    from fanflow.doctor.probes import ProbeWarning

    try:
        async with time_limit(TIME_LIMIT, "the check", "check its address, and the network"):
            return "ok", await probe
    except FlowError as error:
        at = f" at {error.at}" if error.at else ""
        fix = f"; {error.hint}" if error.hint else ""
        return "warn" if isinstance(error, ProbeWarning) else "FAIL", f"{error}{at}{fix}"
