"""Checks of individual declarations: each node, link and input."""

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
from fanflow.graph.parameters import INJECTABLE, injected_parameters

# LangGraph reserves `:` and `|`, and brackets mark the items of a fan_out.
NODE_NAME = re.compile(r"(?!__)[^:|\[\]\x00-\x1f]+")

Fault = tuple[str, str]  # A message, and its hint.


def duplicate_nodes(facts: GraphFacts) -> Iterator[Problem]:
    """Report nodes that have the same name as an earlier one."""
    first: dict[str, Node] = {}
    for node in facts.declared.nodes:
        if (earlier := first.setdefault(node.name, node)) is not node:
            message = f'there are two nodes named "{node.name}"'
            hint = f"rename this node, or the one at {earlier.at}"
            yield Problem("DUPLICATE_NODE", message, hint, node.at)


def unknown_nodes(facts: GraphFacts) -> Iterator[Problem]:
    """Report edges whose source or target is not a declared node."""
    for endpoint in facts.unknown_endpoints:
        yield Problem("UNKNOWN_NODE", *_endpoint_fault(endpoint), endpoint.link.at)


def invalid_arguments(facts: GraphFacts) -> Iterator[Problem]:
    """Report invalid options and functions given for a node, a link or the graph."""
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
    """Report keys in `inputs` that the state lacks, or that are reserved."""
    if not (state := facts.declared.state):
        return
    for key in state.inputs or ():
        if key not in state.keys:
            message = f'`inputs` names "{key}", which {state.name} does not have'
            hint = did_you_mean(key, state.possible_inputs) or "add it to the state's class"
            yield Problem("UNKNOWN_STATE_KEY", message, hint, state.at)
        elif key in RESERVED_KEYS:
            message = f'`inputs` names "{key}", which fanflow sets at the start of each run'
            hint = "leave it out, and give the caller's value a key of its own"
            yield Problem("INVALID_ARGUMENT", message, hint, state.at)


def _endpoint_fault(endpoint: UnknownEndpoint) -> Fault:
    verb = "starts at" if endpoint.is_source else "leads to"
    edge = f"an edge {verb} {quote_node(endpoint.name)}"
    if endpoint.name in (START, END):
        return f"{edge}, which is not allowed", "an edge can only leave START, and only enter END"
    hint = "declare it, or drop the edge"
    if endpoint.suggestion:
        hint = f"did you mean {quote_node(endpoint.suggestion)}?"
    return f"{edge}, and there is no such node", hint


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
    elif not hasattr(action, "get_subgraphs"):  # Only a built graph has this method.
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
        yield f"was given a {kind}, not a function", _hint_for_non_function(function)
        return
    try:
        inspect.signature(function).bind("state", **dict.fromkeys(injected_parameters(function)))
    except TypeError:
        hint = f"give it one parameter for the state, and after that only {', '.join(INJECTABLE)}"
        yield "has a function that cannot be called with the state alone", hint
    except ValueError:
        pass  # Some built-in functions have no signature.


def _hint_for_non_function(value: object) -> str:
    if hasattr(value, "ainvoke"):
        return "pass a function that calls it, or its `ainvoke` if that takes the state"
    if hasattr(value, "conditional_edge") or hasattr(value, "add_conditional_edges"):
        return "build or compile the graph first"
    return "pass the function itself, without calling it"
