"""Lays a graph out in columns and rows, so that no edge passes through a node."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import accumulate, groupby, pairwise
from statistics import fmean
from typing import NamedTuple

from fanflow.graph.model import END, START, GraphModel
from fanflow.graph.paths import back_edges

Arrow = tuple[str, str]
Place = tuple[int, float]  # A column and a row.


@dataclass(frozen=True)
class Layout:
    """The position of each node, and the positions that each edge passes from source to target."""

    places: dict[str, Place]
    paths: dict[Arrow, list[Place]]


class _Point(NamedTuple):
    """A node, or the point where an edge to that node crosses a column.

    `node` and `edge_from` are indexes in the order in which the nodes were declared.
    """

    column: int
    node: int
    edge_from: int = -1


def lay_out(model: GraphModel) -> Layout:
    """Assign a column and a row to every node, and a path to every edge."""
    nodes = {name: _Point(column, model.order[name]) for name, column in _columns(model).items()}
    paths = {
        (source, target): _path(nodes[source], nodes[target])
        for source, targets in model.successors.items()
        for target in targets
    }
    places = _places(paths.values())
    return Layout(
        {name: places[point] for name, point in nodes.items()},
        {arrow: [places[point] for point in path] for arrow, path in paths.items()},
    )


def _columns(model: GraphModel) -> dict[str, int]:
    """Put each node in a column after its predecessors, ignoring loops, and END in the last."""
    loops = set(back_edges(START, model.successors))
    before = {
        name: [source for source in sources if (source, name) not in loops]
        for name, sources in model.predecessors.items()
    }
    before[END] = [START, *model.by_name]
    columns: dict[str, int] = {}
    for name in TopologicalSorter(before).static_order():
        columns[name] = max((columns[source] + 1 for source in before[name]), default=0)
    return columns


def _path(source: _Point, target: _Point) -> list[_Point]:
    step = 1 if source.column < target.column else -1
    crossed = range(source.column + step, target.column, step)
    return [source, *(_Point(column, target.node, source.node) for column in crossed), target]


def _places(paths: Iterable[list[_Point]]) -> dict[_Point, Place]:
    """Assign rows column by column, keeping each point near its neighbours on the left."""
    on_left: defaultdict[_Point, set[_Point]] = defaultdict(set)
    for path in paths:
        for left, right in pairwise(sorted(set(path))):
            on_left[right].add(left)
    places: dict[_Point, Place] = {_Point(0, 0): (0, 0)}
    for column, points in groupby(sorted(on_left), key=lambda point: point.column):
        preferred = {point: fmean(places[left][1] for left in on_left[point]) for point in points}
        places |= {point: (column, row) for point, row in _spread(preferred).items()}
    return places


def _spread(preferred: dict[_Point, float]) -> dict[_Point, float]:
    """Move points at least one row apart, keeping them centred on their preferred rows."""
    points = sorted(preferred, key=preferred.__getitem__)
    rows = list(accumulate(sorted(preferred.values()), lambda above, row: max(row, above + 1)))
    shift = fmean(rows) - fmean(preferred.values())
    return {point: row - shift for point, row in zip(points, rows, strict=True)}
