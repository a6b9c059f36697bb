"""Evaluating a graph in this process, and made-up panels of branches that are right by chance."""

import json
import random

from fanflow import (
    END,
    START,
    Agent,
    GraphBuilder,
    Join,
    Usage,
    Vote,
    branch_results,
    call_llm,
    extract_query,
    merge_results,
    tagged,
)
from fanflow.budget import Budget
from fanflow.calls.recording.file import Recording
from fanflow.engine.flow_graph import graph_model_of
from fanflow.evals.advice import Goal
from fanflow.evals.analysis import Analysis
from fanflow.evals.cases import Case
from fanflow.evals.evaluator import ABSTAINS, CaseResult, Outcome
from fanflow.evals.runner import CaseRunner
from fanflow.evals.score_matrix import Arrangement, ScoreMatrix
from fanflow.evals.scoring import Scorer
from fanflow.row_inputs import RowInput

MODEL = Agent("tiny", price=(1000, 0))  # With one token in, a call costs $0.001.
MATCH = Scorer("match")
CASE = Case("1", RowInput("?"), "0", 2, {})


def sent(question):
    return (question,) if isinstance(question, str) else ("", question)


def cases_of(rows):
    """Make cases from a dict, or a list of pairs, of inputs and expected answers."""
    pairs = rows.items() if isinstance(rows, dict) else rows
    return [
        Case(str(n), RowInput(*sent(q)), a, n + 1, {}) for n, (q, a) in enumerate(pairs, start=1)
    ]


def asks(name):
    async def node(state):
        return tagged(name, await call_llm(MODEL, extract_query(state)))

    return node


def lists(state):
    return merge_results(branch_results(state))


def flow_of(names, *, vote=None, merge=lists, join=None, options=None, after=None, **nodes):
    """A branch asks MODEL unless it is given in `nodes`. `after` is a last node and its options."""
    if vote:
        merge, join = (lambda s: vote.merge(branch_results(s))), join or Join(until=vote.decided)
    builder = GraphBuilder().node("merge", merge, join=join or Join(require=1))
    for name in names:
        builder.node(name, nodes.get(name) or asks(name), **(options or {}).get(name, {}))
        builder.edge(START, name).edge(name, "merge")
    if after:
        return builder.node("after", **after).edge("merge", "after").edge("after", END).build()
    return builder.edge("merge", END).build()


async def measure(graph, rows, folder, *, scorer=MATCH, budget=None, concurrency=8, **options):
    with Recording(folder / "replies.jsonl") as recording:
        runner = CaseRunner(recording, budget or Budget(), **options)
        return await runner.run(graph, cases_of(rows), scorer, concurrency)


async def evaluate(graph, rows, folder, *, scorer=MATCH, **options):
    measured = await measure(graph, rows, folder, scorer=scorer, **options)
    return (
        Analysis(graph_model_of(graph), measured, scorer, Goal(reference=scorer.reference))
        .findings()
        .as_json()
    )


def retime(folder, **seconds):
    path = folder / "replies.jsonl"
    first, *lines = map(json.loads, path.read_text().splitlines())
    lines = [each | {"seconds": seconds[each["by"]]} for each in lines]
    path.write_text("".join(f"{json.dumps(each)}\n" for each in (first, *lines)))


def by_chance(skills, cases, seed, *, wrong_answers=3):
    """For each case, each branch's answer. The right one is 0."""
    chance = random.Random(seed)

    def answer(skill):
        return 0 if chance.random() < skill else chance.randint(1, wrong_answers)

    return [{name: answer(skill) for name, skill in skills.items()} for _ in range(cases)]


def measured_of(answers, prices=None):
    """Return the results that a vote of all the branches would have. None abstains."""

    def outcome(name, answer):
        ballot, usage = (
            ABSTAINS if answer is None else answer,
            Usage(1, cost=(prices or {}).get(name)),
        )
        return Outcome(usage, score=float(answer == 0), ballot=ballot)

    rows = [{name: outcome(name, row[name]) for name in row} for row in answers]
    matrix = ScoreMatrix(
        [CaseResult(None, Outcome(), row) for row in rows], dict.fromkeys(rows[0], 1)
    )
    scores = matrix.simulate(Arrangement(tuple(rows[0]))).scores
    return [
        CaseResult(CASE, Outcome(sum((e.usage for e in row.values()), Usage()), score=score), row)
        for score, row in zip(scores.tolist(), rows, strict=True)
    ]


def findings_of(answers, prices=None, tolerance=0.01):
    model = graph_model_of(flow_of(answers[0], vote=Vote()))
    return Analysis(
        model, measured_of(answers, prices), MATCH, Goal(tolerance=tolerance)
    ).findings()
