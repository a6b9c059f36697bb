"""Reads a graph file and runs every check on it, without importing any code that it names."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fanflow.errors import InvalidGraph, Problem
from fanflow.graph.checks.all import errors_among
from fanflow.graphfile.checks import groups, nodes, shape
from fanflow.graphfile.format.document import INVALID_FILE, MAX_BYTES, Document, too_large
from fanflow.graphfile.format.outline import Outline
from fanflow.graphfile.format.parsing import parse
from fanflow.project import format_location

# Each check, with the fields that it depends on. If one of those is invalid the check is skipped,
# because it would report the wrong problem.
CHECKS: dict[Callable[[Outline], Iterator[Problem]], set[str]] = {
    nodes.reserved_names: set(),
    nodes.merge_type_mismatches: set(),
    nodes.unknown_state_keys: {"state_schema"},
    nodes.unapproved_forced_tools: {"mode"},
    nodes.invalid_fields: {"kind", "agent", "call"},
    groups.branch_counts: {"defaults", "max_parallel_branches"},
    groups.missing_schema: {"state_schema", "vote"},
    groups.branches_without_writes: {"writes_state", "vote"},
    groups.invalid_votes: {"writes_state"},
    groups.lost_writes: {"vote"},
    shape.check_shape: {"defaults", "max_iterations", "parallel_groups", "kind", "when", "vote"},
}


@dataclass(frozen=True)
class CheckedFile:
    """A graph file that passed its checks, with any warnings."""

    outline: Outline
    warnings: list[Problem]


def read_file(path: Path) -> CheckedFile:
    """Read and check a graph file. If it has an error, raise InvalidGraph with all its problems."""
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
    """Check the text of a graph file, as `read_file` does. Messages call the file `name`."""
    document = Document(text, name)
    parsed = parse(document)
    outline = Outline(parsed.file, document)
    checks = [check for check, needs in CHECKS.items() if needs.isdisjoint(parsed.invalid_fields)]
    found = [*parsed.problems, *(problem for check in checks for problem in check(outline))]
    problems = sorted(dict.fromkeys(found), key=lambda each: int(str(each.at).rpartition(":")[2]))
    if errors_among(problems):
        raise InvalidGraph(problems)
    return CheckedFile(outline, problems)
