"""Checks of a file's state keys, and of each of its nodes by itself."""

from collections.abc import Iterator

from fanflow.errors import Problem
from fanflow.graphfile.format.document import INVALID_FILE
from fanflow.graphfile.format.fields import FINALIZE, FileEdge, FileNode, tool_id
from fanflow.graphfile.format.hints import Guesser, join_quoted
from fanflow.graphfile.format.outline import Outline
from fanflow.keys import VARIABLE_HINT, is_variable
from fanflow.urls import is_http_url

COVERAGE = "JUDGE_ROUTE_COVERAGE_ERROR"
TYPE_FOR_MERGE = {"append_list": "list", "sum_int": "integer", "concat_str": "string"}
# FlowState's own keys, and those that LangGraph keeps for itself.
RESERVED_KEYS = (
    *("messages", "output", "metadata"),
    *("configurable", "checkpoint_id", "checkpoint_ns", "checkpoint_map"),
)
_MODELS = ("llm", "judge")
CALLEE_FIELDS = {
    **dict.fromkeys(("model", "provider", "base_url", "options", "price"), _MODELS),
    **dict.fromkeys(("key_env", "limit", "attachments"), (*_MODELS, "agent")),
    "relay": ("agent",),
}


def reserved_names(outline: Outline) -> Iterator[Problem]:
    for key in filter(outline.file.state_schema.__contains__, RESERVED_KEYS):
        message = f'the state key "{key}" is one that every flow already has'
        yield Problem(INVALID_FILE, message, "rename it", outline.at("state_schema", key))
    if FINALIZE in outline.nodes:
        message = f'a node is named "{FINALIZE}", which is the name of the end'
        hint = "rename it or remove it: edges may lead to the end without its being declared"
        yield Problem("DUPLICATE_NODE", message, hint, outline.place(FINALIZE))


def unfit_merges(outline: Outline) -> Iterator[Problem]:
    for name, key in outline.file.state_schema.items():
        if (wanted := TYPE_FOR_MERGE.get(key.merge, key.type)) != key.type:
            fitting = [merge for merge, kind in TYPE_FOR_MERGE.items() if kind == key.type]
            yield Problem(
                "STATE_SCHEMA_MERGE_TYPE_MISMATCH",
                f'"{name}" has type {key.type}, and {key.merge} is for type {wanted}',
                f"change the type, or merge with {' or '.join([*fitting, 'last_write'])}",
                outline.at("state_schema", name, "merge"),
            )


def unknown_state_keys(outline: Outline) -> Iterator[Problem]:
    file, guesser = outline.file, Guesser()
    if file.lacks_schema:
        return  # The missing schema has a check of its own.
    for index, node in enumerate(file.nodes):
        for verb, keys in (("reads", node.reads_state), ("writes", node.writes_state)):
            for number, key in enumerate(keys):
                if key not in file.state_schema:
                    message = f'node "{node.id}" {verb} "{key}", which is not in state_schema'
                    hint = guesser.hint(key, file.state_schema, "declare it there, with its type")
                    at = outline.at("nodes", index, f"{verb}_state", number)
                    yield Problem("UNKNOWN_STATE_KEY", message, hint, at)


def ungated_tools(outline: Outline) -> Iterator[Problem]:
    for node in outline.nodes.values():
        if node.runner.force_tool and node.runner.mode != "plan":
            message = f'node "{node.id}" forces {node.runner.force_tool} with no approval'
            at = outline.place(node.id, "runner", "force_tool")
            yield Problem("HITL_GATING_VIOLATION", message, "set its `runner.mode` to plan", at)


def unfit_fields(outline: Outline) -> Iterator[Problem]:
    for node in outline.nodes.values():
        for fault, hint, field in (*_field_faults(node), *_callee_faults(node)):
            at = outline.place(node.id, field)
            yield Problem(INVALID_FILE, f'node "{node.id}" {fault}', hint, at)


def _field_faults(node: FileNode) -> Iterator[tuple[str, str, str]]:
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
    """None of them shows the value, which may be a key in the wrong place."""
    for field, kinds in CALLEE_FIELDS.items():
        if getattr(node, field) and node.kind not in kinds:
            hint = f"drop it, as it is for a node of kind {' or '.join(kinds)}"
            yield f"has `{field}`, but is of kind {node.kind}", hint, field
    if node.provider and not node.model:
        yield "has a `provider`, but no `model`", "add the model's name there", "provider"
    if node.base_url and not is_http_url(node.base_url):
        yield "has a `base_url` that is no URL", "begin it with http:// or https://", "base_url"
    if node.key_env is not None and not is_variable(node.key_env):
        yield "has a `key_env` that is not a variable's name", VARIABLE_HINT, "key_env"
    if (node.options or {}).keys() & {"api_key", "auth_token"}:
        yield "has a key in its `options`", "move it to .env, and name it in `key_env`", "options"


def route_coverage(outline: Outline) -> Iterator[Problem]:
    for node in outline.nodes.values():
        edges = outline.edges_from[node.id]
        if node.kind == "judge":
            yield from _uncovered(outline, node, edges)
        elif not node.judge and (tested := [index for index in edges if edges[index].route]):
            message = f'an edge tests judge.route, but starts at "{node.id}", which is no judge'
            hint = "set that node's kind to judge, or drop the `when`"
            yield Problem(COVERAGE, message, hint, outline.at("edges", tested[0], "when"))


def _uncovered(outline: Outline, judge: FileNode, edges: dict[int, FileEdge]) -> Iterator[Problem]:
    routes = dict.fromkeys(outline.routes_of(judge))
    tested = {edge.route for edge in edges.values()}
    untested = [route for route in routes if route not in tested]
    unknown = {index: edge for index, edge in edges.items() if edge.route not in routes}
    fix = "write `when: judge.route == VALUE`, with a value from its route_values"
    if untested:  # Most likely the same mistake, seen from the other side.
        fix = f"{fix}: there is no edge for {join_quoted(untested)}"
    for index, edge in unknown.items():
        tests = f'is for "{edge.route}", which it never gives' if edge.route else "has no route"
        message = f'the edge from the judge "{judge.id}" to "{edge.target}" {tests}'
        yield Problem(COVERAGE, message, fix, outline.at("edges", index, "when"))
    if untested and not unknown and judge.id not in outline.maybe_left:
        message = (
            f'the judge "{judge.id}" may give {join_quoted(untested)}, for which it has no edge'
        )
        hint = f"add one with `when: judge.route == {untested[0]}`, or drop the value"
        yield Problem(COVERAGE, message, hint, outline.place(judge.id, "judge", "route_values"))


def ambiguous_routes(outline: Outline) -> Iterator[Problem]:
    group_of = {name: block.index for block in outline.blocks for name in block.branches}
    first: dict[tuple[str, str], str] = {}
    for index, edge in enumerate(outline.file.edges):
        one = first.setdefault((edge.source, edge.route), edge.target) if edge.route else None
        if one and group_of.get(one, one) != group_of.get(edge.target, edge.target):
            targets = join_quoted([one, edge.target])
            message = f'the verdict "{edge.route}" of "{edge.source}" leads to both {targets}'
            hint = "keep one edge for each verdict, or make these the branches of a group"
            yield Problem(COVERAGE, message, hint, outline.at("edges", index))
