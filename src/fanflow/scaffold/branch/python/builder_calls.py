"""Reading the GraphBuilder calls in graph.py into the graph model, without running them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import libcst as cst

from fanflow.graph.checks.all import check, errors_among
from fanflow.graph.model import END, START, Edge, GraphModel, Join, Link, Node, NodeKind, Route
from fanflow.merges.vote import Vote
from fanflow.scaffold.branch.draft import Draft
from fanflow.scaffold.branch.python.source import (
    Code,
    arguments,
    arguments_to,
    assignment,
    read_source,
    string,
    value,
    walk,
)
from fanflow.scaffold.branch.splices import Span
from fanflow.scaffold.changes import CannotEdit

PARAMETERS = {
    "node": ("name", "fn"),
    "edge": ("source", "target"),
    "conditional_edge": ("source", "router", "targets"),
    "fan_out": ("source", "items", "worker"),
}


@dataclass(frozen=True)
class NameList:
    """A list, tuple, set or dict of nodes' names, wherever in the package it is written."""

    code: Code
    items: Sequence[cst.BaseElement | cst.BaseDictElement]
    names: list[str]
    are_keys: bool

    @property
    def spans(self) -> list[Span]:
        return [self.code.source.span(item) for item in self.items]


@dataclass(frozen=True)
class BuilderCall:
    """One `.method(…)`, and the node or the links that it declares."""

    span: Span
    args: dict[str, Code]
    node: Node | None = None
    links: tuple[Link, ...] = ()
    name_list: NameList | None = None
    """The list of sources or targets, if the call has one."""


class BuilderCalls:
    """The builder calls in `build_graph`, and the graph that they declare.

    They must form one returned chain. With `scattered` they may be anywhere in the function, and
    the result is then safe to read but not to edit.
    """

    def __init__(self, draft: Draft, *, scattered: bool = False) -> None:
        self._draft = draft
        self.source = read_source(draft, draft.graph)
        function = self.source.definitions.get("build_graph")
        if not isinstance(function, cst.FunctionDef):
            raise CannotEdit("the file has no function `build_graph`", at=draft.graph)
        function_code = Code(self.source, function)
        found = _scattered_calls(function_code) if scattered else _returned_chain(function_code)
        self.state = (
            None if scattered else arguments(function_code.part(found.pop(0)), "state").get("state")
        )
        self.calls = [self._read(function_code.part(call)) for call in found]
        self.nodes = {call.node.name: call for call in self.calls if call.node}
        self.links = [link for call in self.calls for link in call.links]
        nodes = tuple(call.node for call in self.calls if call.node)
        # Whether a loop is bounded makes no difference to an edit.
        self.model = GraphModel(nodes, tuple(self.links), max_iterations=1, at=function_code.at)

    @property
    def edges(self) -> set[tuple[str, str]]:
        """Every edge, as a pair of its source and its target."""
        return {(link.source, target) for link in self.links for target in link.targets}

    def calls_between(self, source: str | None, target: str | None) -> list[BuilderCall]:
        """Return the calls that link `source` to `target`. None matches any node."""

        def matches(link: Link) -> bool:
            return source in (None, link.source) and target in (None, *link.targets)

        return [call for call in self.calls if any(map(matches, call.links))]

    def checked(self) -> "BuilderCalls":
        """Return this object if the graph passes its checks, and else raise CannotEdit."""
        for problem in errors_among(check(self.model)):
            raise CannotEdit(f"as it is written, {problem.message}", at=problem.at)
        return self

    def _read(self, code: Code) -> BuilderCall:
        func = _method(code.node)
        method, at = func.attr.value, code.part(func.attr).at
        args = arguments(code, *PARAMETERS[method])
        if not args.keys() >= {*PARAMETERS[method]}:
            raise CannotEdit(f"the arguments of .{method}() are not all written out", at=at)
        span = Span(self.source.span(func.dot).start, self.source.span(code.node).end)
        if method == "node":
            return BuilderCall(span, args, node=self._node(args, at))
        if method == "fan_out":
            edge = Edge(self._name(args["source"]), self._name(args["worker"]), _placeholder, at)
            return BuilderCall(span, args, links=(edge,))
        many = args["source" if method == "edge" else "targets"]
        name_list = self._list(many, keys=method == "edge")
        names = name_list.names if name_list else [self._name(many)]
        if method == "edge":
            edges = (Edge(name, self._name(args["target"]), at=at) for name in names)
            return BuilderCall(span, args, links=tuple(edges), name_list=name_list)
        route = Route(self._name(args["source"]), _placeholder, dict(enumerate(names)), at)
        return BuilderCall(span, args, links=(route,), name_list=name_list)

    def _node(self, args: dict[str, Code], at: str) -> Node:
        written = string(value(self._draft, args["node_kind"])) if "node_kind" in args else None
        kind = next((kind for kind in get_args(NodeKind) if kind == written), "business")
        join = self._join(args["join"]) if "join" in args and args["join"].text != "None" else None
        if arguments_to("Vote", value(self._draft, args["fn"])) is not None:
            kind, join = "merge", (join or Join()).waiting_for(self._vote(args["fn"]))
        standby = "standby" in args and value(self._draft, args["standby"]).text == "True"
        return Node(self._name(args["name"]), _placeholder, kind, join=join, at=at, standby=standby)  # type: ignore[arg-type]

    def _join(self, code: Code) -> Join:
        """Read what an edit needs of a Join: whether it requires every branch, and its arbiter."""
        given = arguments_to("Join", value(self._draft, code))
        if given is None or "first" in given:
            return Join(require=1)
        is_all = (
            string(value(self._draft, given["require"])) == "all" if "require" in given else None
        )
        if not (until := given.get("until")):
            return Join() if is_all is None else Join(require="all" if is_all else 1)
        owner = until.part(until.node.value) if isinstance(until.node, cst.Attribute) else until
        return Join(require="all" if is_all else 1, until=self._vote(owner).decided)

    def _vote(self, code: Code) -> Vote:
        arbiter = (arguments_to("Vote", value(self._draft, code)) or {}).get("arbiter")
        return Vote(arbiter=arbiter and string(value(self._draft, arbiter)))

    def _name(self, code: Code) -> str:
        resolved = value(self._draft, code)
        if name := string(resolved) or {"START": START, "END": END}.get(resolved.last_name):
            return name
        raise CannotEdit("a node's name here is only known when the code runs", at=code.at)

    def _list(self, code: Code, *, keys: bool) -> NameList | None:
        code = value(self._draft, code)
        match code.node:
            case (
                cst.Call(cst.Name("list" | "tuple" | "sorted"), [cst.Arg(inner, star="")])
                | cst.Call(cst.Attribute(inner, cst.Name("keys")), [])
                | cst.List([cst.StarredElement(inner)])
            ):
                return self._list(code.part(inner), keys=True)
            case cst.List(items) | cst.Tuple(items) | cst.Set(items):
                names = [self._name(code.part(item.value)) for item in items]
                return NameList(code, items, names, are_keys=False)
            case cst.Dict(entries):
                parts = (getattr(each, "key" if keys else "value", each) for each in entries)
                return NameList(code, entries, [self._name(code.part(p)) for p in parts], keys)
        return None


def _placeholder(state: object) -> None:
    """Take the place of a user's function in the graph model, which is never run here."""


def _method(call: cst.CSTNode) -> cst.Attribute:
    return cst.ensure_type(cst.ensure_type(call, cst.Call).func, cst.Attribute)


def _is_method_call(node: cst.CSTNode | None) -> bool:
    return isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute)


def _scattered_calls(function: Code) -> list[cst.CSTNode]:
    calls = filter(_is_method_call, walk(function.node))
    declaring = (call for call in calls if _method(call).attr.value in PARAMETERS)
    return sorted(declaring, key=lambda call: function.source.span(call).end)


def _returned_chain(function: Code) -> list[cst.CSTNode]:
    """Return the `GraphBuilder()` call and those up to `.build()`, from the returned expression."""
    node = _returned_expression(function)
    calls: list[cst.CSTNode] = []
    while isinstance(node, cst.Call) and function.part(node.func).last_name != "GraphBuilder":
        calls.insert(0, node)
        node = node.func.value if isinstance(node.func, cst.Attribute) else None
    methods = [_method(call).attr.value for call in calls] if isinstance(node, cst.Call) else []
    if "build" not in methods or not PARAMETERS.keys() >= {*methods[: methods.index("build")]}:
        message = "`build_graph` does not return one chain of calls from GraphBuilder() to .build()"
        raise CannotEdit(message, at=function.at)
    return [cst.ensure_type(node, cst.Call), *calls[: methods.index("build")]]


def _returned_expression(function: Code) -> cst.CSTNode | None:
    """Return the expression of a function's only `return`, following a variable assigned once."""
    within = walk(function.node, stop=cst.BaseSmallStatement)
    statements = [each for each in within if isinstance(each, cst.BaseSmallStatement)]
    results = [each.value for each in statements if isinstance(each, cst.Return)]
    match results:
        case [cst.Name(name)]:
            results = [
                found[1] for found in map(assignment, statements) if found and found[0] == name
            ]
    return results[0] if len(results) == 1 else None
