"""Where each node goes in a drawing of the graph: in columns, with no edge through a node."""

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
    """`paths` gives the places that each edge passes, from its source's to its target's."""

    places: dict[str, Place]
    paths: dict[Arrow, list[Place]]


class _Stop(NamedTuple):
    """A node, or an edge to it as it crosses a column. Nodes are given by their declared order."""

    column: int
    node: int
    edge_from: int = -1


def lay_out(model: GraphModel) -> Layout:
    nodes = {name: _Stop(column, model.order[name]) for name, column in _columns(model).items()}
    paths = {
        (source, target): _path(nodes[source], nodes[target])
        for source, targets in model.successors.items()
        for target in targets
    }
    places = _places(paths.values())
    return Layout(
        {name: places[stop] for name, stop in nodes.items()},
        {arrow: [places[stop] for stop in path] for arrow, path in paths.items()},
    )


def _columns(model: GraphModel) -> dict[str, int]:
    """Each node stands after all that lead to it, loops aside, and END stands last."""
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


def _path(source: _Stop, target: _Stop) -> list[_Stop]:
    step = 1 if source.column < target.column else -1
    crossed = range(source.column + step, target.column, step)
    return [source, *(_Stop(column, target.node, source.node) for column in crossed), target]


def _places(paths: Iterable[list[_Stop]]) -> dict[_Stop, Place]:
    """Column by column, each stop as near as it can be to those on its left."""
    lefts: defaultdict[_Stop, set[_Stop]] = defaultdict(set)
    for path in paths:
        for left, right in pairwise(sorted(set(path))):
            lefts[right].add(left)
    places: dict[_Stop, Place] = {_Stop(0, 0): (0, 0)}
    for column, stops in groupby(sorted(lefts), key=lambda stop: stop.column):
        wanted = {stop: fmean(places[left][1] for left in lefts[stop]) for stop in stops}
        places |= {stop: (column, row) for stop, row in _spread(wanted).items()}
    return places


def _spread(wanted: dict[_Stop, float]) -> dict[_Stop, float]:
    """At least a row apart, and centred where they wanted to be."""
    stops = sorted(wanted, key=wanted.__getitem__)
    rows = list(accumulate(sorted(wanted.values()), lambda above, row: max(row, above + 1)))
    shift = fmean(rows) - fmean(wanted.values())
    return {stop: row - shift for stop, row in zip(stops, rows, strict=True)}
