"""Checks of each node, link and input by itself."""

import inspect
import re
from collections.abc import Iterator
from typing import get_args

from fanflow.errors import Problem, did_you_mean
from fanflow.graph.checks.facts import GraphFacts, UnknownEndpoint
from fanflow.graph.model import (
    END,
    RESERVED_KEYS,
    START,
    Chain,
    Join,
    Link,
    Node,
    NodeKind,
    Route,
    is_count,
    is_duration,
    is_number,
    quote_node,
)
from fanflow.graph.parameters import EXTRAS, extras_of

# LangGraph keeps `:` and `|` for itself, and brackets mark the items of a fan_out.
NODE_NAME = re.compile(r"(?!__)[^:|\[\]\x00-\x1f]+")

Fault = tuple[str, str]  # What is wrong, and the fix.


def duplicate_nodes(facts: GraphFacts) -> Iterator[Problem]:
    first: dict[str, Node] = {}
    for node in facts.declared.nodes:
        if (twin := first.setdefault(node.name, node)) is not node:
            message = f'there are two nodes named "{node.name}"'
            yield Problem("DUPLICATE_NODE", message, f"rename this, or that at {twin.at}", node.at)


def unknown_nodes(facts: GraphFacts) -> Iterator[Problem]:
    for stray in facts.strays:
        yield Problem("UNKNOWN_NODE", *_stray_fault(stray), stray.link.at)


def _stray_fault(stray: UnknownEndpoint) -> Fault:
    edge = f"an edge {'starts at' if stray.is_source else 'leads to'} {quote_node(stray.name)}"
    if stray.name in (START, END):
        return f"{edge}, which none can", "edges run from START, between nodes, and to END"
    hint = (
        f"did you mean {quote_node(stray.meant)}?"
        if stray.meant
        else "declare it, or drop the edge"
    )
    return f"{edge}, and there is no such node", hint


def invalid_arguments(facts: GraphFacts) -> Iterator[Problem]:
    model = facts.declared
    for node in model.nodes:
        for fault, hint in (*_option_faults(node), *_action_faults(node.action)):
            yield Problem("INVALID_ARGUMENT", f'node "{node.name}" {fault}', hint, node.at)
    for link in model.links:
        for fault, hint in _link_faults(link):
            message = f"the edge from {quote_node(link.source)} {fault}"
            yield Problem("INVALID_ARGUMENT", message, hint, link.at)
    if model.max_iterations is not None and not is_count(model.max_iterations, least=1):
        message = f"max_iterations={model.max_iterations!r} is not valid"
        yield Problem("INVALID_ARGUMENT", message, "give a whole number, 1 or more", model.at)


def invalid_inputs(facts: GraphFacts) -> Iterator[Problem]:
    if not (state := facts.declared.state):
        return
    for key in state.inputs or ():
        if key not in state.keys:
            message = f'`inputs` names "{key}", which {state.name} does not have'
            hint = did_you_mean(key, state.possible_inputs) or "add it to the state's class"
            yield Problem("UNKNOWN_STATE_KEY", message, hint, state.at)
        elif key in RESERVED_KEYS:
            message = f'`inputs` names "{key}", which each run sets for itself'
            hint = "leave it out, and give the caller's value a key of its own"
            yield Problem("INVALID_ARGUMENT", message, hint, state.at)


def _option_faults(node: Node) -> Iterator[Fault]:
    kinds = get_args(NodeKind)
    if not NODE_NAME.fullmatch(node.name):
        yield "cannot have that name", "use none of : | [ ], and do not start with __"
    if node.kind not in kinds:
        hint = did_you_mean(str(node.kind), kinds) or f"use one of {', '.join(kinds)}"
        yield f"has node_kind={node.kind!r}", hint
    if node.timeout is not None and not is_duration(node.timeout):
        yield f"has timeout={node.timeout!r}", "give a number of seconds, more than 0"
    if not is_count(node.retries, least=0):
        yield f"has retries={node.retries!r}", "give a whole number, 0 or more"
    if not is_number(node.weight):
        yield f"has weight={node.weight!r}", "give a number"
    if not isinstance(node.standby, bool):
        yield f"has standby={node.standby!r}", "give True or False"
    if not isinstance(node.join, Join | None):
        yield f"has join={node.join!r}", "give a Join, such as Join(require=1)"


def _action_faults(action: object) -> Iterator[Fault]:
    if isinstance(action, Chain):
        if not action.steps:
            yield "is a chain with no steps", "give chain() at least one"
        for step in action.steps:
            yield from _action_faults(step)
    elif not hasattr(action, "get_subgraphs"):  # Only a built graph has this.
        yield from _function_faults(action)


def _link_faults(link: Link) -> Iterator[Fault]:
    if isinstance(link, Route):
        if not link.choices:
            yield "has no targets", "list the nodes that its router may return"
        yield from _function_faults(link.router)
    elif link.items is not None:
        yield from _function_faults(link.items)


def _function_faults(function: object) -> Iterator[Fault]:
    if not callable(function):
        kind = type(function).__name__
        yield f"was given a {kind}, not a function", _how_to_pass(function)
        return
    try:
        inspect.signature(function).bind("state", **dict.fromkeys(extras_of(function)))
    except TypeError:
        hint = f"give it one parameter, and after that only {', '.join(EXTRAS)}"
        yield "has a function that cannot be called with the state alone", hint
    except ValueError:
        pass  # A built-in with no signature to read.


def _how_to_pass(thing: object) -> str:
    if hasattr(thing, "ainvoke"):
        return "pass a function that calls it, or its `ainvoke` if that takes the state"
    if hasattr(thing, "conditional_edge") or hasattr(thing, "add_conditional_edges"):
        return "build or compile the graph first"
    return "pass the function itself, without calling it"
