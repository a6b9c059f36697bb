"""A simulated join does what the real one does."""

import asyncio
import random

import pytest

from fanflow import FlowError, Join, JoinFailed, Vote, branch_results, tagged
from fanflow.engine.fan_out.gate import new_branch
from fanflow.engine.flow_graph import graph_model_of
from fanflow.evals.simulate import simulate_join
from fanflow.graph.fan_outs import find_fan_outs
from tests.support.clock import now, skipping
from tests.support.evals import flow_of


@pytest.mark.parametrize("seed", range(60))
def test_it_starts_and_ends_the_same_branches_at_the_same_time(seed):
    chance, started = random.Random(seed), []
    names = "abcde"[: chance.randint(2, 5)]
    plans = {name: (chance.uniform(1, 9), chance.choice(["x", "x", "y", None])) for name in names}
    standbys = [name for name in names[1:] if chance.random() < 0.5]
    vote = Vote(arbiter=chance.choice([None, names[-1]]))
    join = Join(
        **chance.choice([{"require": 1}, {"require": 2}, {"first": 1}, {"until": vote.decided}]),
        timeout=chance.choice([None, 7.77]),
        max_concurrency=chance.choice([None, None, 2]),
        hedge=chance.choice([None, 2.2]) if standbys else None,
    )

    def branch(name):
        async def node(state):
            started.append(name)
            await asyncio.sleep(plans[name][0])
            if not plans[name][1]:
                raise FlowError("down")
            return tagged(name, plans[name][1])

        return node

    async def merge(state):
        return {"output": {each.source: each.status for each in branch_results(state)}}

    async def really():
        began = now()
        try:
            return await graph.ask("?"), now() - began
        except JoinFailed:
            return None, now() - began

    options = {name: {"standby": True} for name in standbys}
    graph = flow_of(names, merge=merge, join=join, options=options, **{n: branch(n) for n in names})
    model = graph_model_of(graph)
    finished = [
        new_branch(model.by_name[name])
        | {"seconds": seconds, "text": text or "", "status": "ok" if text else "failed"}
        for name, (seconds, text) in plans.items()
    ]

    simulated = simulate_join(find_fan_outs(model)[0], finished)
    statuses, seconds = skipping(really())

    assert [each["source"] for each in simulated.started] == started
    assert simulated.seconds == pytest.approx(seconds, abs=0.01)
    assert statuses in (None, {each["source"]: each["status"] for each in simulated.branches})
