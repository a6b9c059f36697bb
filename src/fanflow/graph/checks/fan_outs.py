"""Checks that each fan-out is flat, and that its branches stay apart until they all join.

Reading a function's source to see whether it plainly returns an `output` key.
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

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def output_return(action: object) -> str | None:
    """The place of such a return. Where the source cannot be read, there is none."""
    if isinstance(action, Chain):
        return next(filter(None, map(output_return, action.steps)), None)
    code = _code_of(action)
    if code is None or not _mentions_output(code):
        return None
    for function in _functions("".join(linecache.getlines(code.co_filename))):
        if _is_source_of(code, function):
            for value in _returned(function):
                if _has_output(value):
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
    """Most functions do not, which saves parsing their file."""
    return "merge_results" in code.co_names or "'output'" in repr(code.co_consts)


@lru_cache(maxsize=16)
def _functions(source: str) -> list[Function]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, Function)]
    except SyntaxError:  # The file has been edited since it was imported.
        return []


def _is_source_of(code: CodeType, function: Function) -> bool:
    if isinstance(function, ast.Lambda):  # Several may share a line, so compare columns too.
        body = function.body
        span = (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset)
        return code.co_name == "<lambda>" and span in code.co_positions()
    first_line = min(node.lineno for node in (function, *function.decorator_list))
    return (function.name, first_line) == (code.co_name, code.co_firstlineno)


def _returned(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, ast.Lambda):
        yield node.body
    elif isinstance(node, ast.Return) and node.value:
        yield node.value
    else:
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, Function | ast.ClassDef):
                yield from _returned(child)


def _has_output(value: ast.expr) -> bool:
    match value:
        case ast.Dict(keys=keys):
            return any(isinstance(key, ast.Constant) and key.value == "output" for key in keys)
        case ast.Call(func=ast.Name(id="dict"), keywords=keywords):
            return any(keyword.arg == "output" for keyword in keywords)
        case ast.Call(func=ast.Name(id="merge_results")):
            return True
        case ast.IfExp(body=left, orelse=right) | ast.BinOp(left=left, right=right):
            return _has_output(left) or _has_output(right)
    return False


NESTED = "PARALLEL_NESTED_GROUP_FORBIDDEN"


def nested_fan_outs(facts: GraphFacts) -> Iterator[Problem]:
    for outer, inner in facts.nested:
        if outer.join != END and END in facts.model.successors[inner.fork]:
            yield _ends_early(facts, outer, inner.fork, f'the branch at "{inner.fork}"')
            continue
        message = f'"{inner.fork}" fans out, and is itself in a branch of {quote_node(outer.fork)}'
        hint = "put the fan-outs in a row, or make them one wider fan-out"
        yield Problem(NESTED, message, hint, facts.place(inner.fork))


def shared_joins(facts: GraphFacts) -> Iterator[Problem]:
    first: dict[str, FanOut] = {}
    for fan in facts.flat_fan_outs:
        if fan.join != END and (twin := first.setdefault(fan.join, fan)) is not fan:
            forks = f"{quote_node(twin.fork)} and {quote_node(fan.fork)}"
            message = f'the fan-outs from {forks} share the join "{fan.join}"'
            hint = "give each a join of its own; to repeat a fan-out, loop back to its fork"
            yield Problem("PARALLEL_JOIN_MULTIPLE", message, hint, facts.place(fan.join))


def branches_that_meet_early(facts: GraphFacts) -> Iterator[Problem]:
    for fan in facts.flat_fan_outs:
        owners: dict[str, str] = {}
        for head, names in _joining_branches(facts, fan).items():
            shared = next((name for name in names if owners.setdefault(name, head) != head), None)
            if shared:
                message = (
                    f'the branches "{owners[shared]}" and "{head}" meet at "{shared}", '
                    f"before all meet at {quote_node(fan.join)}"
                )
                hint = "put two fan-outs in a row, or lead each branch to the join by itself"
                yield Problem(NESTED, message, hint, facts.place(shared))


def branches_that_miss_the_join(facts: GraphFacts) -> Iterator[Problem]:
    successors = facts.model.successors
    for fan in facts.flat_fan_outs:
        if fan.join != END and END in successors[fan.fork]:
            yield _ends_early(facts, fan, fan.fork, "the fan-out from " + quote_node(fan.fork))
        for head, names in fan.branches.items():
            if fan.join != END and (last := _first_to_lead_to(facts, names, END)):
                yield _ends_early(facts, fan, last, f'the branch "{head}"')
            elif last := _first_to_lead_to(facts, names, fan.fork) or _stuck(facts, fan, names):
                message = (
                    f'the branch "{head}" can stop short of {quote_node(fan.join)}, at "{last}"'
                )
                hint = f'lead "{last}" to {quote_node(fan.join)}; a loop may go back from there'
                yield Problem("PARALLEL_FAN_IN_MISSING", message, hint, facts.place(last))


def forks_that_are_their_own_branch(facts: GraphFacts) -> Iterator[Problem]:
    for fan in facts.fan_outs:
        if fan.fork in fan.branches:
            message = f'"{fan.fork}" fans out to itself, and that branch can never join'
            hint = "to repeat it, use one conditional edge that chooses between it and the next"
            at = facts.model.link_between(fan.fork, fan.fork).at
            yield Problem("PARALLEL_FAN_IN_MISSING", message, hint, at)


def branches_entered_from_outside(facts: GraphFacts) -> Iterator[Problem]:
    model = facts.model
    for fan in facts.flat_fan_outs:
        twins = [each for each in facts.flat_fan_outs if each.join == fan.join != END] or [fan]
        inside = {name for each in twins for name in (each.fork, *each.members)}
        for name in (name for names in _joining_branches(facts, fan).values() for name in names):
            for source in model.predecessors[name]:
                if source in facts.reachable and source not in inside:
                    message = (
                        f'"{name}" is in a branch of {quote_node(fan.fork)}, '
                        f"but {quote_node(source)} leads to it from outside"
                    )
                    hint = "lead to the fork instead, adding a node as the fork if it is START"
                    at = model.link_between(source, name).at
                    yield Problem("PARALLEL_FAN_OUT_MISSING", message, hint, at)


def joins_without_a_fan_out(facts: GraphFacts) -> Iterator[Problem]:
    model = facts.model
    if facts.strays or facts.nested or not facts.reachable.issuperset(model.by_name):
        return  # Mending that may well supply the fan-out.
    placed = {name for fan in facts.fan_outs for name in (fan.join, *fan.members)}
    for node in model.nodes:
        if node.join is not None and node.name not in placed:
            message = f'"{node.name}" has a Join, but no fan-out ends there'
            hint = "move the Join to the node where the branches first meet"
            yield Problem("PARALLEL_FAN_OUT_MISSING", message, hint, node.at)


def items_without_a_worker(facts: GraphFacts) -> Iterator[Problem]:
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
    for name in _branch_nodes(facts):
        if facts.model.by_name[name].side_effects:
            message = f'"{name}" has side effects, and a branch may be cancelled or run again'
            hint = "do that work in a node after the join"
            yield Problem("PARALLEL_SIDE_EFFECT_FORBIDDEN", message, hint, facts.place(name))


def output_writes(facts: GraphFacts) -> Iterator[Problem]:
    for name in _branch_nodes(facts):
        if at := output_return(facts.model.by_name[name].action):
            message = f'"{name}" is in a branch, and returns "output"'
            hint = f'return tagged("{name}", reply), and let the merge node write "output"'
            yield Problem("PARALLEL_OUTPUT_WRITE", message, hint, at)


def _joining_branches(facts: GraphFacts, fan: FanOut) -> dict[str, tuple[str, ...]]:
    """Less those that run past the join, whose later nodes are not really theirs."""
    return {
        head: names
        for head, names in fan.branches.items()
        if fan.join == END or not _first_to_lead_to(facts, names, END)
    }


def _branch_nodes(facts: GraphFacts) -> list[str]:
    found: set[str] = set()
    for fan in facts.fan_outs:
        found.update(fan.branches, *_joining_branches(facts, fan).values())
    return [name for name in facts.model.by_name if name in found]


def _first_to_lead_to(facts: GraphFacts, names: tuple[str, ...], target: str) -> str | None:
    return next((name for name in names if target in facts.model.successors[name]), None)


def _stuck(facts: GraphFacts, fan: FanOut, names: tuple[str, ...]) -> str | None:
    """The last node of a branch that has no way to the join."""
    if fan.join == END:
        return None
    exits = [
        name
        for name in names
        if name in facts.maybe_left or fan.join in facts.model.successors[name]
    ]
    inside = set(names)
    arriving = set(reach(exits, facts.model.predecessors, stop=lambda name: name not in inside))
    return next((name for name in reversed(names) if name not in arriving), None)


def _ends_early(facts: GraphFacts, fan: FanOut, last: str, subject: str) -> Problem:
    message = f'{subject} can reach the end without passing its join "{fan.join}"'
    at = facts.model.link_between(last, END).at
    return Problem("PARALLEL_FINALIZE_BEFORE_JOIN", message, f'lead it to "{fan.join}"', at)
