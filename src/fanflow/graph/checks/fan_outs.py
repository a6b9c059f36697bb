"""Checks of fan-outs: none is nested, and branches stay separate until they all reach the join.

A branch may also have no side effects, and may not return `output`. That last check reads the
source of the branch's functions.
"""

import ast
import inspect
import linecache
from collections.abc import Iterator
from functools import lru_cache, partial
from types import CodeType

from fanflow.errors import Problem
from fanflow.graph.checks.facts import GraphFacts
from fanflow.graph.fan_outs import FanOut
from fanflow.graph.model import END, Chain, Edge, quote_node
from fanflow.graph.paths import reach
from fanflow.project import format_location

NESTED = "PARALLEL_NESTED_GROUP_FORBIDDEN"

_FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def nested_fan_outs(facts: GraphFacts) -> Iterator[Problem]:
    """Report fan-outs that start inside a branch of another."""
    for outer, inner in facts.nested:
        if outer.join != END and END in facts.model.successors[inner.fork]:
            yield _ends_early(facts, outer, inner.fork, f'the branch at "{inner.fork}"')
            continue
        message = f'"{inner.fork}" fans out, and is itself in a branch of {quote_node(outer.fork)}'
        hint = "put the fan-outs in a row, or make them one wider fan-out"
        yield Problem(NESTED, message, hint, facts.place(inner.fork))


def shared_joins(facts: GraphFacts) -> Iterator[Problem]:
    """Report fan-outs that end at the same join."""
    first: dict[str, FanOut] = {}
    for fan in facts.flat_fan_outs:
        if fan.join != END and (earlier := first.setdefault(fan.join, fan)) is not fan:
            forks = f"{quote_node(earlier.fork)} and {quote_node(fan.fork)}"
            message = f'the fan-outs from {forks} share the join "{fan.join}"'
            hint = "give each a join of its own; to repeat a fan-out, loop back to its fork"
            yield Problem("PARALLEL_JOIN_MULTIPLE", message, hint, facts.place(fan.join))


def branches_that_meet_early(facts: GraphFacts) -> Iterator[Problem]:
    """Report branches that share a node before their join."""
    for fan in facts.flat_fan_outs:
        owners: dict[str, str] = {}
        for head, names in _joining_branches(facts, fan).items():
            shared = next((name for name in names if owners.setdefault(name, head) != head), None)
            if shared:
                message = (
                    f'the branches "{owners[shared]}" and "{head}" meet at "{shared}", '
                    f"before all meet at {quote_node(fan.join)}"
                )
                hint = "put two fan-outs in a row, or lead each branch to the join separately"
                yield Problem(NESTED, message, hint, facts.place(shared))


def branches_that_miss_the_join(facts: GraphFacts) -> Iterator[Problem]:
    """Report branches that can end, loop back to the fork or get stuck before their join."""
    successors = facts.model.successors
    for fan in facts.flat_fan_outs:
        if fan.join != END and END in successors[fan.fork]:
            yield _ends_early(facts, fan, fan.fork, "the fan-out from " + quote_node(fan.fork))
        for head, names in fan.branches.items():
            if fan.join != END and (last := _first_leading_to(facts, names, END)):
                yield _ends_early(facts, fan, last, f'the branch "{head}"')
            elif last := _first_leading_to(facts, names, fan.fork) or _dead_end(facts, fan, names):
                message = (
                    f'the branch "{head}" may never reach {quote_node(fan.join)} from "{last}"'
                )
                hint = f'lead "{last}" to {quote_node(fan.join)}; to loop, go back after the join'
                yield Problem("PARALLEL_FAN_IN_MISSING", message, hint, facts.place(last))


def forks_that_are_their_own_branch(facts: GraphFacts) -> Iterator[Problem]:
    """Report forks that have an edge to themselves."""
    for fan in facts.fan_outs:
        if fan.fork in fan.branches:
            message = f'"{fan.fork}" fans out to itself, and that branch can never join'
            hint = "to repeat it, use one conditional edge that chooses it or the next node"
            at = facts.model.link_between(fan.fork, fan.fork).at
            yield Problem("PARALLEL_FAN_IN_MISSING", message, hint, at)


def branches_entered_from_outside(facts: GraphFacts) -> Iterator[Problem]:
    """Report edges that lead into a branch from outside its fan-out."""
    model = facts.model
    for fan in facts.flat_fan_outs:
        same_join = [each for each in facts.flat_fan_outs if each.join == fan.join != END] or [fan]
        inside = {name for each in same_join for name in (each.fork, *each.members)}
        for name in (name for names in _joining_branches(facts, fan).values() for name in names):
            for source in model.predecessors[name]:
                if source in facts.reachable and source not in inside:
                    message = (
                        f'"{name}" is in a branch of {quote_node(fan.fork)}, '
                        f"but {quote_node(source)} leads to it from outside"
                    )
                    hint = "point that edge at the fork; if that is START, add a fork node first"
                    at = model.link_between(source, name).at
                    yield Problem("PARALLEL_FAN_OUT_MISSING", message, hint, at)


def joins_without_a_fan_out(facts: GraphFacts) -> Iterator[Problem]:
    """Report nodes that have a Join, but where no fan-out ends."""
    model = facts.model
    if facts.unknown_endpoints or facts.nested or not facts.reachable.issuperset(model.by_name):
        return  # The graph has other errors, and fixing them may supply the missing fan-out.
    placed = {name for fan in facts.fan_outs for name in (fan.join, *fan.members)}
    for node in model.nodes:
        if node.join is not None and node.name not in placed:
            message = f'"{node.name}" has a Join, but no fan-out ends there'
            hint = "move the Join to the node where the branches first meet"
            yield Problem("PARALLEL_FAN_OUT_MISSING", message, hint, node.at)


def items_without_a_worker(facts: GraphFacts) -> Iterator[Problem]:
    """Report a `fan_out` whose worker is END, the join, or the target of another edge too."""
    for fan in facts.flat_fan_outs:
        links = facts.model.links_from[fan.fork]
        for link in links:
            if isinstance(link, Edge) and link.items:
                shared = any(link.target in other.targets for other in links if other is not link)
                if shared or link.target not in fan.branches:
                    message = f"{quote_node(link.target)} cannot be the worker of this fan_out"
                    hint = "name a node that is not the join, and that no other edge leads to"
                    yield Problem("INVALID_ARGUMENT", message, hint, link.at)


def side_effects(facts: GraphFacts) -> Iterator[Problem]:
    """Report nodes in a branch that are declared to have side effects."""
    for name in _branch_nodes(facts):
        if facts.model.by_name[name].side_effects:
            message = f'"{name}" has side effects, and a branch may be cancelled or run again'
            hint = "do that work in a node after the join"
            yield Problem("PARALLEL_SIDE_EFFECT_FORBIDDEN", message, hint, facts.place(name))


def output_writes(facts: GraphFacts) -> Iterator[Problem]:
    """Report nodes in a branch whose source code visibly returns an `output` key."""
    for name in _branch_nodes(facts):
        if at := _find_output_return(facts.model.by_name[name].action):
            message = f'"{name}" is in a branch, and returns "output"'
            hint = f'return tagged("{name}", reply), and let the merge node write "output"'
            yield Problem("PARALLEL_OUTPUT_WRITE", message, hint, at)


def _joining_branches(facts: GraphFacts, fan: FanOut) -> dict[str, tuple[str, ...]]:
    """Return a fan-out's branches, except those that can reach END without passing the join.

    The later nodes of such a branch do not really belong to it.
    """
    return {
        head: names
        for head, names in fan.branches.items()
        if fan.join == END or not _first_leading_to(facts, names, END)
    }


def _branch_nodes(facts: GraphFacts) -> list[str]:
    found: set[str] = set()
    for fan in facts.fan_outs:
        found.update(fan.branches, *_joining_branches(facts, fan).values())
    return [name for name in facts.model.by_name if name in found]


def _first_leading_to(facts: GraphFacts, names: tuple[str, ...], target: str) -> str | None:
    return next((name for name in names if target in facts.model.successors[name]), None)


def _dead_end(facts: GraphFacts, fan: FanOut, names: tuple[str, ...]) -> str | None:
    """Return the last node of a branch that has no path to the join, if there is one."""
    if fan.join == END:
        return None
    exits = [
        name
        for name in names
        if name in facts.may_gain_outgoing or fan.join in facts.model.successors[name]
    ]
    inside = set(names)
    arriving = set(reach(exits, facts.model.predecessors, stop=lambda name: name not in inside))
    return next((name for name in reversed(names) if name not in arriving), None)


def _ends_early(facts: GraphFacts, fan: FanOut, last: str, subject: str) -> Problem:
    message = f'{subject} can reach the end without passing its join "{fan.join}"'
    at = facts.model.link_between(last, END).at
    return Problem("PARALLEL_FINALIZE_BEFORE_JOIN", message, f'lead it to "{fan.join}"', at)


def _find_output_return(action: object) -> str | None:
    """Return the `file:line` where a node's function returns an `output` key.

    Returns None if it has no such return, or if its source cannot be read.
    """
    if isinstance(action, Chain):
        return next(filter(None, map(_find_output_return, action.steps)), None)
    code = _code_of(action)
    if code is None or not _mentions_output(code):
        return None
    for function in _functions_in("".join(linecache.getlines(code.co_filename))):
        if _is_source_of(code, function):
            for value in _returned_expressions(function):
                if _has_output_key(value):
                    return format_location(code.co_filename, value.lineno)
    return None


def _code_of(action: object) -> CodeType | None:
    while isinstance(action, partial):
        action = action.func
    if not callable(action):
        return None
    function = action if inspect.isroutine(action) else type(action).__call__
    return getattr(inspect.unwrap(function), "__code__", None)


def _mentions_output(code: CodeType) -> bool:
    """Return whether the code might return `output`. If not, its file need not be parsed."""
    return "merge_results" in code.co_names or "'output'" in repr(code.co_consts)


@lru_cache(maxsize=16)
def _functions_in(source: str) -> list[_FunctionNode]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, _FunctionNode)]
    except SyntaxError:  # The file has been edited since it was imported.
        return []


def _is_source_of(code: CodeType, function: _FunctionNode) -> bool:
    if isinstance(function, ast.Lambda):  # Lambdas may share a line, so compare columns too.
        body = function.body
        span = (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset)
        return code.co_name == "<lambda>" and span in code.co_positions()
    first_line = min(node.lineno for node in (function, *function.decorator_list))
    return (function.name, first_line) == (code.co_name, code.co_firstlineno)


def _returned_expressions(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, ast.Lambda):
        yield node.body
    elif isinstance(node, ast.Return) and node.value:
        yield node.value
    else:
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, _FunctionNode | ast.ClassDef):
                yield from _returned_expressions(child)


def _has_output_key(value: ast.expr) -> bool:
    match value:
        case ast.Dict(keys=keys):
            return any(isinstance(key, ast.Constant) and key.value == "output" for key in keys)
        case ast.Call(func=ast.Name(id="dict"), keywords=keywords):
            return any(keyword.arg == "output" for keyword in keywords)
        case ast.Call(func=ast.Name(id="merge_results")):
            return True
        case ast.IfExp(body=left, orelse=right) | ast.BinOp(left=left, right=right):
            return _has_output_key(left) or _has_output_key(right)
    return False
