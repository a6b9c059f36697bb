"""The places where a graph has branches: each fan-out, or a sequence of agents."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from fanflow.errors import FlowError, UsageError, did_you_mean
from fanflow.graph.fan_outs import FanOut, find_fan_outs
from fanflow.graph.model import END, START, Edge, GraphModel, arbiter_of, label, quote_node
from fanflow.graph.paths import reach
from fanflow.scaffold.catalog import BranchWiring, Template, template_like
from fanflow.scaffold.names import branch_name
from fanflow.scaffold.options import Options, answers_to
from fanflow.scaffold.render import fragments


@dataclass(frozen=True)
class BranchGroup:
    """The branches of one fan-out, or the steps of a sequence.

    A new branch goes between `fork` and `join`. In a sequence, those are its last step and the node
    after it.
    """

    template: Template
    """The template whose branches are shaped like these. It need not be the project's own."""
    fork: str
    join: str
    branches: Mapping[str, Sequence[str]]
    """The nodes of each branch, by the name of its first node."""
    standbys: Sequence[str] = ()
    arbiter: str | None = None
    needs_all: bool = False

    @property
    def members(self) -> list[str]:
        return [name for names in self.branches.values() for name in names]

    @property
    def fragments(self) -> Any:
        """The template macros that generate a branch for this group."""
        return _fragments_of(self.template.name)

    def after(self, branch: str) -> str:
        """Return the node that receives a branch's answer."""
        row = [*self.branches, self.join]
        return row[row.index(branch) + 1] if self.template.grows == "sequence" else self.join


def find_groups(
    model: GraphModel, calls_out: Callable[[str], bool], template: Template
) -> list[BranchGroup]:
    """Return a graph's groups. `calls_out` tells whether a node calls an agent or a model."""
    fans, template_for = find_fan_outs(model), partial(template_like, "python", own=template)
    groups = [_group_of(fan, template_for(_growth_of(model, fan))) for fan in fans]
    if fans and template.grows != "sequence":
        return groups
    taken = {START, END, *(name for fan in fans for name in (fan.join, *fan.members))}
    if row := [n for n in reach([START], model.successors) if n not in taken and calls_out(n)]:
        after = next(iter(model.successors[row[-1]]), END)
        groups.insert(
            0, BranchGroup(template_for("sequence"), row[-1], after, {n: [n] for n in row})
        )
    return groups


def check_standby(group: BranchGroup) -> None:
    """Refuse to add a standby to a group that cannot use one."""
    if group.template.grows in ("sequence", "items"):
        reason = "a standby waits for other branches that answer the same question"
        raise _refusal(f"{reason}, and this flow has none", "leave --standby out")
    if group.arbiter in group.standbys:
        reason = f'a cascade has one standby, its arbiter "{group.arbiter}"'
        hint = "leave --standby out, to have it asked with the others"
        raise _refusal(f"{reason}, whose answer would end the vote before a second started", hint)
    if group.needs_all:
        hint = "first give the join `first`, a vote, or a number to `require`"
        raise _refusal(f"{quote_node(group.join)} needs every branch, so none can stand by", hint)


def check_removal(group: BranchGroup, name: str) -> None:
    """Refuse to remove a vote's arbiter, or to leave it alone."""
    if name == group.arbiter:
        hint = "first run `flow merge set vote`, or `flow merge set cascade --arbiter` with another"
        raise _refusal(f'"{name}" is the arbiter, which decides when the others differ', hint)
    if group.branches.keys() == {name, group.arbiter}:
        hint = f"to keep {group.arbiter} alone, first run `flow merge set vote`"
        raise _refusal(f'"{name}" is the last branch besides the arbiter', hint)


def group_to_add_to(groups: Sequence[BranchGroup], join: str | None) -> BranchGroup:
    """Return the group to add a branch to: the one with this join, a sequence, or the only one."""
    if join is None and (len(groups) == 1 or groups[0].template.grows == "sequence"):
        return groups[0]
    joins = {label(group.join): group for group in groups}
    if join in joins:
        return joins[join]
    choices = " or ".join(f"--join {name}" for name in joins)
    if join is None:
        raise UsageError("the graph has several fan-outs", hint=f"choose one with {choices}")
    hint = did_you_mean(join, joins) or f"use {choices}"
    raise UsageError(f"no fan-out ends at {quote_node(join)}", hint=hint)


def group_with(groups: Sequence[BranchGroup], typed: str) -> tuple[BranchGroup, str]:
    """Return a branch's group and its name. The name may be typed as it was for `add`."""
    group_of = {name: group for group in groups for name in group.branches}
    name = typed if typed in group_of else normalised_name(typed)
    if name not in group_of:
        hint = did_you_mean(name, group_of) or "see them with `flow branch list`"
        raise UsageError(f'there is no branch "{typed}"', hint=hint)
    return group_of[name], name


def normalised_name(typed: str) -> str:
    """Return the name that `add` would make of this text, or the text if `add` would refuse it."""
    with suppress(UsageError):
        return branch_name(typed)
    return typed


def check_name(name: str, groups: Sequence[BranchGroup], nodes: Collection[str]) -> None:
    """Refuse a new branch's name if it is invalid, or a branch or node already has it."""
    branch_name(name, branches=[each for group in groups for each in group.branches], nodes=nodes)


@cache
def _fragments_of(template: str) -> Any:
    return fragments(answers_to(Options(template=template), runtime_spec=""))


def _group_of(fan: FanOut, template: Template) -> BranchGroup:
    join_rules = (fan.standbys, arbiter_of(fan.policy), fan.policy.require == "all")
    return BranchGroup(template, fan.fork, fan.join, fan.branches, *join_rules)


def _refusal(message: str, hint: str) -> FlowError:
    return FlowError(message, code="BRANCH_ROLE", hint=hint)


def _growth_of(model: GraphModel, fan: FanOut) -> BranchWiring:
    edges = [link for link in model.links_from[fan.fork] if isinstance(link, Edge)]
    if not edges:
        return "route"
    return "items" if edges[-1].items else "parallel"
