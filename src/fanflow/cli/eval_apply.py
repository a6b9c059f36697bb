"""`flow eval --apply`: make the recommended change, or show the change that could not be made."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import unified_diff
from pathlib import Path

from rich.console import Console

from fanflow.cli.review import review_and_apply
from fanflow.errors import FlowError
from fanflow.evals.findings import Findings
from fanflow.evals.flow_under_test import FlowUnderTest
from fanflow.evals.score_matrix import Arrangement
from fanflow.graph.model import arbiter_of
from fanflow.scaffold.changes import CannotEdit, Change, Snapshot
from fanflow.scaffold.merge_change import MERGE_NODE
from fanflow.scaffold.rearrange import plan_rearrangement


def apply_advice(findings: Findings, flow: FlowUnderTest, console: Console, *, asks: bool) -> None:
    """Change the current project as the findings recommend, whole or not at all."""
    if not findings.advice:
        message = f"there is nothing to apply, as {findings.why_no_advice}"
        raise FlowError(message, code="NO_ADVICE", hint="nothing was changed")
    option, root = findings.advice.option, Path.cwd()
    if option.is_current or not option.arrangement:
        console.print("\nThere is nothing to apply.")
        return
    try:
        changes, notes = _plan(root, flow, option.arrangement)
    except FlowError as error:
        message = f"the change cannot be made for you, as {error}"
        if error.hint and error.hint.startswith("run `flow update`"):
            message += f"; {error.hint}"
        steps = {"Give the flow this shape:": _wanted(flow, option.arrangement)}
        raise CannotEdit(message, at=error.at).with_manual_steps(steps) from None
    console.print()
    review_and_apply(
        root,
        changes,
        question="Apply it?" if asks else None,
        done=f"The flow is now {option.description}.",
        notes=notes,
        console=console,
    )


def _plan(root: Path, flow: FlowUnderTest, target: Arrangement) -> tuple[list[Change], list[str]]:
    assert flow.fan and flow.merge_node
    policy, at = flow.fan.policy, flow.merge_node.at
    if flow.fan.join != MERGE_NODE or not _is_python(flow):
        raise CannotEdit("the flow's merge is not the one that was generated", at=at)
    if policy.hedge or (policy.require not in (0, 1) and not policy.first):
        raise CannotEdit("the join's `hedge` or `require` would change what was measured", at=at)
    roles = {"standby": target.standby, "arbiter": target.arbiter}
    return plan_rearrangement(Snapshot(root), keep=target.members, **roles)


def _is_python(flow: FlowUnderTest) -> bool:
    return all(".py:" in (node.at or ".py:") for node in flow.model.nodes)


def _wanted(flow: FlowUnderTest, target: Arrangement) -> str:
    """Return a diff of the fan-out's outline, in the language of its graph."""
    assert flow.fan
    fan, vote = flow.fan, flow.vote
    rules = {"arbiter": arbiter_of(fan.policy), "agree": vote.agree} if vote else None
    outline = _python_outline if _is_python(flow) else _yaml_outline
    before = [*outline([*fan.branches], fan.standbys, rules)]
    wanted = {"arbiter": target.arbiter, "agree": target.agree}
    after = [*outline(target.members, (target.standby, target.arbiter), wanted)]
    return "\n".join([*unified_diff(before, after, n=len(before), lineterm="")][3:])


def _python_outline(
    branches: Sequence[str], standbys: Collection[str | None], vote: Mapping[str, object] | None
) -> Iterator[str]:
    if vote is not None:
        arguments = (f"{name}={json.dumps(each)}" for name, each in vote.items() if each)
        yield f"VOTE = Vote({', '.join([*arguments, '…'])})"
    for name in branches:
        yield f'.node("{name}", …{", standby=True" * (name in standbys)})  # With its edges.'
    yield '.node("merge", …)' if vote is None else '.node("merge", VOTE)'


def _yaml_outline(
    branches: Sequence[str], standbys: Collection[str | None], vote: Mapping[str, object] | None
) -> Iterator[str]:
    yield from ("parallel_groups:", f"  - branches: [{', '.join(branches)}]")
    if vote is not None:
        yield f"    vote: {json.dumps({name: each for name, each in vote.items() if each} or True)}"
    yield "nodes:"
    for name in branches:
        yield from (
            f"  - id: {name}  # With its edges.",
            *["    standby: true"] * (name in standbys),
        )
