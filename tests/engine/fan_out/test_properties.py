"""Random fan-outs in a row, with random delays and failures, against a model of the guarantees."""

import asyncio
import random
from dataclasses import dataclass
from itertools import pairwise

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph

from fanflow import (
    END,
    START,
    GraphBuilder,
    InvalidGraph,
    Join,
    JoinFailed,
    branch_results,
)
from fanflow.engine.flow_graph import model_of
from fanflow.graph.drawing.text import draw_text
from tests.support.graphs import THREAD, Logged, logs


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
    """That is with list edges, no routers or failures, and nodes declared in order of name."""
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
        assert all(name in draw_text(model_of(graph)) for name in names)
        log = (await graph.ainvoke({"log": []}))["log"]
        assert len(log) == len(set(log))
        for edge in graph.get_graph().edges:
            if edge.source in (START, *log) and not edge.conditional and edge.target != END:
                assert [START, *log].index(edge.source) < [START, *log].index(edge.target)
        ran += 1
    assert ran > 50
