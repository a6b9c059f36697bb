"""Random fan-outs in a row, with random delays and failures, against a model of the guarantees."""

import asyncio
import math
import random
from dataclasses import dataclass
from itertools import pairwise

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import Command, interrupt

from fanflow import (
    END,
    START,
    BranchResult,
    GraphBuilder,
    InvalidGraph,
    Join,
    JoinFailed,
    Vote,
    branch_results,
    tagged,
)
from fanflow.engine.flow_graph import graph_model_of
from fanflow.graph.drawing.text import draw_text
from tests.support.clock import skipping
from tests.support.graphs import THREAD, Logged, fan, logs


@dataclass
class Group:
    fork: str
    join: str
    branches: list[list[str]]
    picked: list[str] | None
    require: int | str


def random_groups(rng, *, routed):
    names = [f"n{number:02}" for number in rng.sample(range(100), 60)]
    groups, fork = [], START
    for _ in range(rng.randint(1, 3)):
        branches = [
            [names.pop() for _ in range(rng.randint(1, 3))] for _ in range(rng.randint(2, 4))
        ]
        heads = [steps[0] for steps in branches]
        picked = (
            rng.sample(heads, rng.randint(0, len(heads))) if routed and rng.random() < 0.5 else None
        )
        groups.append(Group(fork, names.pop(), branches, picked, rng.choice(["all", 0, 1, 2])))
        fork = groups[-1].join
    return groups


def steps_of(groups):
    return [name for group in groups for steps in group.branches for name in steps]


def worker(name, rng, failing, saw):
    async def node(state):
        saw[name] = state["log"]
        await asyncio.sleep(rng.choice([0, 0, 0.001, 0.003]))
        if name in failing:
            raise ValueError(name)
        return {"log": [name]}

    return node


def built(groups, declared, node_for, join_for):
    builder = GraphBuilder(Logged)
    for name in declared:
        builder.node(name, node_for(name))
    for group in groups:
        builder.node(group.join, join_for(group.join), join=Join(require=group.require))
        heads = [steps[0] for steps in group.branches]
        if group.picked is None:
            for head in heads:
                builder.edge(group.fork, head)
        else:
            builder.conditional_edge(group.fork, lambda state, group=group: group.picked, heads)
        for steps in group.branches:
            for edge in pairwise([*steps, group.join]):
                builder.edge(*edge)
    return builder.edge(groups[-1].join, END).build(InMemorySaver())


def expected(groups, declared, failing, log):
    """The final log and each node's view of it, or None where the run must fail."""
    saw = {}
    for group in groups:
        chosen = [b for b in group.branches if group.picked is None or b[0] in group.picked]
        alive = list(chosen)
        for depth in range(3):
            step = sorted((b[depth] for b in alive if depth < len(b)), key=declared.index)
            saw.update(dict.fromkeys(step, log))
            log = log + [name for name in step if name not in failing]
            alive = [b for b in alive if not failing & set(b[: depth + 1])]
        if len(alive) < (
            len(chosen) if group.require == "all" else min(group.require, len(chosen))
        ):
            return None
        ranked = sorted(chosen, key=lambda steps: declared.index(steps[0]))
        log = [*log, group.join, *(f"{b[0]}:{'ok' if b in alive else 'failed'}" for b in ranked)]
    return log, saw


def reporting(name):
    async def node(state):
        return {"log": [name, *(f"{r.source}:{r.status}" for r in branch_results(state))]}

    return node


@pytest.mark.parametrize("seed", range(40))
async def test_the_guarantees_hold_in_every_turn(seed):
    rng = random.Random(seed)
    groups = random_groups(rng, routed=True)
    declared = rng.sample(steps_of(groups), len(steps_of(groups)))
    failing, saw = set(), {}
    graph = built(groups, declared, lambda name: worker(name, rng, failing, saw), reporting)
    tasks = asyncio.all_tasks()
    for _ in range(3):
        failing.clear()
        failing.update(name for name in declared if rng.random() < 0.12)
        saw.clear()
        before = (await graph.aget_state(THREAD)).values.get("log", [])
        if outcome := expected(groups, declared, failing, before):
            assert ((await graph.ainvoke({"log": []}, THREAD))["log"], saw) == outcome
        else:
            with pytest.raises(JoinFailed):
                await graph.ainvoke({"log": []}, THREAD)
        assert asyncio.all_tasks() == tasks


@pytest.mark.parametrize("seed", range(20))
async def test_plain_langgraph_agrees_where_it_is_well_defined(seed):
    """Well defined means list edges, no routers or failures, and nodes in name order."""
    rng = random.Random(seed)
    groups = random_groups(rng, routed=False)
    plain = StateGraph(Logged)
    for name in [*steps_of(groups), *(group.join for group in groups)]:
        plain.add_node(name, logs(name))
    for group in groups:
        for steps in group.branches:
            for edge in pairwise([group.fork, *steps]):
                plain.add_edge(*edge)
        plain.add_edge([steps[-1] for steps in group.branches], group.join)
    ours = built(groups, sorted(steps_of(groups)), lambda name: worker(name, rng, (), {}), logs)
    assert await ours.ainvoke({"log": []}, THREAD) == await plain.compile().ainvoke({"log": []})


@pytest.mark.slow
async def test_any_wiring_is_refused_with_a_place_or_runs_each_node_once():
    rng, ran = random.Random(0), 0
    for _ in range(1500):
        names = list("abcde"[: rng.randint(2, 5)])
        builder = GraphBuilder(Logged)
        for name in names:
            options = rng.choice([{}, {}, {}, {"node_kind": "merge"}, {"join": Join()}])
            builder.node(name, logs(name), **options)
        for index, source in enumerate([START, *names]):
            later = [*names[index:], END]
            targets = rng.sample(later, min(len(later), rng.choice([1, 1, 2, 3])))
            if rng.random() < 0.25:
                builder.conditional_edge(source, lambda state, pick=targets[0]: pick, targets)
            else:
                for target in targets:
                    builder.edge(source, target)
        try:
            graph = builder.build()
        except InvalidGraph as error:
            assert all(problem.at and problem.hint for problem in error.problems)
            continue
        assert all(name in draw_text(graph_model_of(graph)) for name in names)
        log = (await graph.ainvoke({"log": []}))["log"]
        assert len(log) == len(set(log))
        for edge in graph.get_graph().edges:
            if edge.source in (START, *log) and not edge.conditional and edge.target != END:
                assert [START, *log].index(edge.source) < [START, *log].index(edge.target)
        ran += 1
    assert ran > 50


@dataclass
class Racer:
    name: str
    is_standby: bool
    seconds: float = 0
    ballot: str | None = None
    asks: bool = False


def random_join(rng):
    wanted, hedge = rng.randint(1, 3), rng.choice([None, None, 2.5])
    rule = rng.choice([{"first": wanted}, {"require": wanted}, {"until": Vote().decided}])
    return Join(**rule, hedge=hedge)


def expected_statuses(join, racers):
    """Return each branch's status under the documented rules, or None if the run must fail."""
    ends = {each.name: each.seconds for each in racers if not each.is_standby}
    standbys = [each for each in racers if each.is_standby]
    ended, time, last_start = {}, 0, 0
    required = min(join.first or join.require, len(racers))
    while True:
        successes = sum(each.status == "ok" for each in ended.values())
        if successes + len(ends) + len(standbys) < required:
            return None
        so_far = [ended.get(each.name) or BranchResult(each.name, "pending") for each in racers]
        is_satisfied = successes >= required and (not join.until or join.until(so_far))
        if not (ends or standbys) or (is_satisfied and (join.first or join.until or not ends)):
            rest = dict.fromkeys(ends, "cancelled") | {each.name: "skipped" for each in standbys}
            return rest | {name: each.status for name, each in ended.items()}
        hedged = last_start + join.hedge if join.hedge else math.inf
        if standbys and not is_satisfied and (not ends or hedged < min(ends.values())):
            time = last_start = hedged if ends else time
            ends[standbys[0].name] = time + standbys[0].seconds
            del standbys[0]
        else:
            racer = min((each for each in racers if each.name in ends), key=lambda r: ends[r.name])
            time, status = ends.pop(racer.name), "ok" if racer.ballot else "failed"
            ended[racer.name] = BranchResult(racer.name, status, racer.ballot or "")


def racing(join, racers, saw, finished):
    def node_of(racer):
        async def node(state):
            saw.append(state["log"])
            if racer.asks:
                interrupt("Go on?")
            await asyncio.sleep(racer.seconds)
            finished.append(racer.name)
            if racer.ballot is None:
                raise ValueError(racer.name)
            return {"log": [racer.name], **tagged(racer.name, racer.ballot)}

        return node

    options = {each.name: {"standby": each.is_standby} for each in racers}
    nodes = {each.name: node_of(each) for each in racers}
    return fan(join=join, options=options, j=reporting("j"), **nodes).build(InMemorySaver())


@pytest.mark.parametrize("pauses", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_the_guarantees_hold_with_standbys_votes_and_hedges(seed, pauses):
    rng, saw, finished = random.Random(seed), [], []
    racers = [Racer(name, rng.random() < 0.5) for name in rng.sample("abcdefg", rng.randint(2, 6))]
    graph = racing(join := random_join(rng), racers, saw, finished)

    async def turn():
        before = [*(await graph.aget_state(THREAD)).values.get("log", []), "p"]
        tasks, state = asyncio.all_tasks(), await graph.ainvoke({"log": []}, THREAD)
        while asked := state.get("__interrupt__"):
            state = await graph.ainvoke(Command(resume={rng.choice(asked).id: "yes"}), THREAD)
        assert asyncio.all_tasks() == tasks
        assert all(each == before for each in saw)
        *written, join_name = state["log"][len(before) : -len(racers)]
        statuses = dict(each.split(":") for each in state["log"][-len(racers) :])
        assert (written, join_name) == ([name for name in statuses if statuses[name] == "ok"], "j")
        assert list(statuses) == [each.name for each in racers]
        return statuses

    for _ in range(3):
        del saw[:], finished[:]
        for each in racers:
            each.seconds, each.ballot = rng.uniform(1, 6), rng.choice([*"xxy", None])
            each.asks = pauses and rng.random() < 0.3
        try:
            statuses = skipping(turn())
        except JoinFailed:
            statuses = None
        assert len(finished) == len(set(finished))
        if not pauses:
            assert statuses == expected_statuses(join, racers)
            continue
        # A pause changes who is first, and not whether the join can be met or how a vote ends.
        assert (statuses is None) == (expected_statuses(join, racers) is None)
        skipped = [
            statuses[each.name] == "skipped" for each in racers if statuses and each.is_standby
        ]
        assert skipped == sorted(skipped)
        if statuses and join.until:
            assert winner(racers, statuses) == winner(racers, {})


def winner(racers, statuses):
    cast = [each for each in racers if statuses.get(each.name, "ok") == "ok" and each.ballot]
    return Vote().merge(BranchResult(e.name, text=e.ballot) for e in cast)["output"]["output_text"]
