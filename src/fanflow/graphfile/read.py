"""Reading a graph file and finding all that is wrong with it. Nothing that it names is imported.

What a valid graph comes to, in a few lines that a person can check against what they meant.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fanflow.errors import InvalidGraph, Problem
from fanflow.graph.checks.all import errors_among
from fanflow.graph.fan_outs import find_fan_outs
from fanflow.graph.model import GraphModel, label
from fanflow.graphfile.checks import groups, nodes, shape
from fanflow.graphfile.format.document import INVALID_FILE, MAX_BYTES, Document, too_large
from fanflow.graphfile.format.outline import Outline
from fanflow.graphfile.format.parsing import parse
from fanflow.project import format_location

# Each check, and the fields without which it would blame the wrong thing.
CHECKS: dict[Callable[[Outline], Iterator[Problem]], set[str]] = {
    nodes.reserved_names: set(),
    nodes.unfit_merges: set(),
    nodes.unknown_state_keys: {"state_schema"},
    nodes.ungated_tools: {"mode"},
    nodes.unfit_fields: {"kind", "agent", "call"},
    groups.branch_counts: {"defaults", "max_parallel_branches"},
    groups.missing_schema: {"state_schema", "vote"},
    groups.silent_branches: {"writes_state", "vote"},
    groups.unfit_votes: {"writes_state"},
    groups.lost_writes: {"vote"},
    shape.shape: {"defaults", "max_iterations", "parallel_groups", "kind", "when", "vote"},
}


@dataclass(frozen=True)
class CheckedFile:
    """A file that has no errors."""

    outline: Outline
    warnings: list[Problem]


def read_file(path: Path) -> CheckedFile:
    """Raises InvalidGraph with all the file's problems, if any is an error."""
    name = format_location(str(path), 1).removesuffix(":1")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise too_large(name)
        return read_text(content.decode("utf-8-sig"), name)
    except OSError as error:
        message, hint, at = f"cannot read the file: {error.strerror}", "check its path", name
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message, hint, at = "the file is not UTF-8", "save it as UTF-8", f"{name}:{line}"
    raise InvalidGraph([Problem(INVALID_FILE, message, hint, at)])


def read_text(text: str, name: str) -> CheckedFile:
    """`read_file`, for the text of the file `name`."""
    document = Document(text, name)
    parsed = parse(document)
    outline = Outline(parsed.file, document)
    checks = [check for check, needs in CHECKS.items() if needs.isdisjoint(parsed.unread)]
    found = [*parsed.problems, *(problem for check in checks for problem in check(outline))]
    problems = sorted(dict.fromkeys(found), key=lambda each: int(str(each.at).rpartition(":")[2]))
    if errors_among(problems):
        raise InvalidGraph(problems)
    return CheckedFile(outline, problems)


def checklist(model: GraphModel, outline: Outline | None) -> str:
    """`outline` is that of the graph's file, where it has one."""
    state = list(_state_keys(outline)) if outline else []
    sections = {"state": state, "groups" if outline else "fan-outs": list(_groups(model, outline))}
    return "\n".join(
        line
        for heading, rows in sections.items()
        if rows
        for line in (f"{heading}:", *(f"  {row}" for row in rows))
    )


def _state_keys(outline: Outline) -> Iterator[str]:
    writers: dict[str, list[str]] = {name: [] for name in outline.file.state_schema}
    for node in outline.file.nodes:
        for name in node.writes_state:
            writers[name].append(node.id)
    for name, key in outline.file.state_schema.items():
        written = ", ".join(writers[name]) or "no node"
        yield f"{name} ({key.type}, {key.merge}): written by {written}"


def _groups(model: GraphModel, outline: Outline | None) -> Iterator[str]:
    groups = outline.file.parallel_groups if outline else []
    ids = {join: group.id for group in groups for join in (group.join, group.vote_node)}
    for fan in find_fan_outs(model):
        name = ids.get(fan.join, f"from {label(fan.fork)}")
        heads = (f"{head} (standby)" if head in fan.standbys else head for head in fan.branches)
        yield f"{name}: {', '.join(heads)} -> {label(fan.join)}"
