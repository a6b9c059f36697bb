"""Checks of a graph file's state keys, of its individual nodes, and of its judges' routes."""

from collections.abc import Iterator

from fanflow.errors import Problem
from fanflow.graphfile.format.document import INVALID_FILE
from fanflow.graphfile.format.fields import FINALIZE, FileEdge, FileNode, tool_id
from fanflow.graphfile.format.hints import Suggester, join_quoted
from fanflow.graphfile.format.outline import Outline
from fanflow.keys import VARIABLE_HINT, is_variable_name
from fanflow.urls import is_http_url

COVERAGE = "JUDGE_ROUTE_COVERAGE_ERROR"
TYPE_FOR_MERGE = {"append_list": "list", "sum_int": "integer", "concat_str": "string"}
# FlowState's own keys, and those that LangGraph reserves.
RESERVED_KEYS = (
    *("messages", "output", "metadata"),
    *("configurable", "checkpoint_id", "checkpoint_ns", "checkpoint_map"),
)
_MODEL_KINDS = ("llm", "judge")
# The kinds of node that may have each field that configures a model or an agent.
KINDS_FOR_FIELD = {
    **dict.fromkeys(("model", "provider", "base_url", "options", "price"), _MODEL_KINDS),
    **dict.fromkeys(("key_env", "limit", "attachments"), (*_MODEL_KINDS, "agent")),
    "relay": ("agent",),
}


def reserved_names(outline: Outline) -> Iterator[Problem]:
    """Report state keys and nodes that have a reserved name."""
    for key in filter(outline.file.state_schema.__contains__, RESERVED_KEYS):
        message = f'the state key "{key}" is one that every flow already has'
        yield Problem(INVALID_FILE, message, "rename it", outline.at("state_schema", key))
    if FINALIZE in outline.nodes:
        message = f'a node is named "{FINALIZE}", which is the name of the end'
        hint = "rename it, or remove it: an edge can lead to the end without a declaration"
        yield Problem("DUPLICATE_NODE", message, hint, outline.place(FINALIZE))


def merge_type_mismatches(outline: Outline) -> Iterator[Problem]:
    """Report state keys whose `merge` does not work on their `type`."""
    for name, key in outline.file.state_schema.items():
        if (expected := TYPE_FOR_MERGE.get(key.merge, key.type)) != key.type:
            compatible = [merge for merge, kind in TYPE_FOR_MERGE.items() if kind == key.type]
            yield Problem(
                "STATE_SCHEMA_MERGE_TYPE_MISMATCH",
                f'"{name}" has type {key.type}, and {key.merge} is for type {expected}',
                f"change the type, or merge with {' or '.join([*compatible, 'last_write'])}",
                outline.at("state_schema", name, "merge"),
            )


def unknown_state_keys(outline: Outline) -> Iterator[Problem]:
    """Report keys in `reads_state` or `writes_state` that `state_schema` does not declare."""
    file, suggester = outline.file, Suggester()
    if file.lacks_schema:
        return  # `groups.missing_schema` reports the cause.
    for index, node in enumerate(file.nodes):
        for verb, keys in (("reads", node.reads_state), ("writes", node.writes_state)):
            for number, key in enumerate(keys):
                if key not in file.state_schema:
                    message = f'node "{node.id}" {verb} "{key}", which is not in state_schema'
                    hint = suggester.hint(key, file.state_schema, "declare it there, with its type")
                    at = outline.at("nodes", index, f"{verb}_state", number)
                    yield Problem("UNKNOWN_STATE_KEY", message, hint, at)


def unapproved_forced_tools(outline: Outline) -> Iterator[Problem]:
    """Report nodes that force a tool outside plan mode, where nobody would approve the call."""
    for node in outline.nodes.values():
        if node.runner.force_tool and node.runner.mode != "plan":
            message = f'node "{node.id}" forces {node.runner.force_tool} with no approval'
            at = outline.place(node.id, "runner", "force_tool")
            yield Problem("HITL_GATING_VIOLATION", message, "set its `runner.mode` to plan", at)


def invalid_fields(outline: Outline) -> Iterator[Problem]:
    """Report a node's fields that are missing, malformed, contradictory or wrong for its kind."""
    for node in outline.nodes.values():
        for fault, hint, field in (*_field_faults(node), *_callee_faults(node)):
            at = outline.place(node.id, field)
            yield Problem(INVALID_FILE, f'node "{node.id}" {fault}', hint, at)


def route_coverage(outline: Outline) -> Iterator[Problem]:
    """Report judges whose routes and edges differ, and other nodes whose edges test a route."""
    for node in outline.nodes.values():
        edges = outline.edges_from[node.id]
        if node.kind == "judge":
            yield from _judge_route_problems(outline, node, edges)
        elif not node.judge and (tested := [index for index in edges if edges[index].route]):
            message = f'an edge tests judge.route, but starts at "{node.id}", which is not a judge'
            hint = "set that node's kind to judge, or drop the `when`"
            yield Problem(COVERAGE, message, hint, outline.at("edges", tested[0], "when"))


def ambiguous_routes(outline: Outline) -> Iterator[Problem]:
    """Report a judge's route that leads to two nodes, unless they are branches of one group."""
    group_of = {name: block.index for block in outline.blocks for name in block.branches}
    first: dict[tuple[str, str], str] = {}
    for index, edge in enumerate(outline.file.edges):
        one = first.setdefault((edge.source, edge.route), edge.target) if edge.route else None
        if one and group_of.get(one, one) != group_of.get(edge.target, edge.target):
            targets = join_quoted([one, edge.target])
            message = f'the verdict "{edge.route}" of "{edge.source}" leads to both {targets}'
            hint = "keep one edge for each verdict, or make these the branches of a group"
            yield Problem(COVERAGE, message, hint, outline.at("edges", index))


def _field_faults(node: FileNode) -> Iterator[tuple[str, str, str]]:
    """Yield the message, hint and field of each mismatch between a node's kind and its fields."""
    for field, kind in (("agent", "agent"), ("call", "python"), ("judge", "judge")):
        if getattr(node, field) and node.kind != kind:
            yield f"has `{field}`, but is of kind {node.kind}", f"set its kind to {kind}", field
        elif not getattr(node, field) and node.kind == kind != "judge":
            example = (
                "a URL, a demo: name or a registry id" if kind == "agent" else "module:function"
            )
            yield f"is of kind {kind}, but has no `{field}`", f"add `{field}`: {example}", "kind"
    if forced := node.runner.force_tool:
        if node.kind != "llm":
            yield f"forces {forced}, but only an llm node has tools", "drop force_tool", "runner"
        elif tool_id(forced) in map(tool_id, node.runner.exclude_tools):
            yield f"both forces and excludes {forced}", "keep one of the two", "runner"


def _callee_faults(node: FileNode) -> Iterator[tuple[str, str, str]]:
    """Yield the message, hint and field of each mistake in a node's model or agent settings.

    No message shows the field's value, which may be an API key put in the wrong place.
    """
    for field, kinds in KINDS_FOR_FIELD.items():
        if getattr(node, field) and node.kind not in kinds:
            hint = f"drop it, as it is for a node of kind {' or '.join(kinds)}"
            yield f"has `{field}`, but is of kind {node.kind}", hint, field
    if node.provider and not node.model:
        yield "has a `provider`, but no `model`", "add the model's name there", "provider"
    if node.base_url and not is_http_url(node.base_url):
        yield "has a `base_url` that is not a URL", "start it with http:// or https://", "base_url"
    if node.key_env is not None and not is_variable_name(node.key_env):
        yield "has a `key_env` that is not a variable's name", VARIABLE_HINT, "key_env"
    if (node.options or {}).keys() & {"api_key", "auth_token"}:
        yield "has a key in its `options`", "move it to .env, and name it in `key_env`", "options"


def _judge_route_problems(
    outline: Outline, judge: FileNode, edges: dict[int, FileEdge]
) -> Iterator[Problem]:
    routes = dict.fromkeys(outline.routes_of(judge))
    tested = {edge.route for edge in edges.values()}
    untested = [route for route in routes if route not in tested]
    unknown = {index: edge for index, edge in edges.items() if edge.route not in routes}
    fix = "write `when: judge.route == VALUE`, with a value from its route_values"
    if untested:  # A route with no edge and an edge with no route are probably one mistake.
        fix = f"{fix}: there is no edge for {join_quoted(untested)}"
    for index, edge in unknown.items():
        tests = f'tests the unknown route "{edge.route}"' if edge.route else "has no route"
        message = f'the edge from the judge "{judge.id}" to "{edge.target}" {tests}'
        yield Problem(COVERAGE, message, fix, outline.at("edges", index, "when"))
    if untested and not unknown and judge.id not in outline.may_gain_outgoing:
        message = f'the judge "{judge.id}" has no edge for the route {join_quoted(untested)}'
        hint = f"add one with `when: judge.route == {untested[0]}`, or drop the value"
        yield Problem(COVERAGE, message, hint, outline.place(judge.id, "judge", "route_values"))
