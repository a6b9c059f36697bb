"""The bound on a judge's loop: after its last verdict, the run leaves instead of going round."""

from dataclasses import dataclass, replace

from fanflow.graph.fan_outs import find_fan_outs
from fanflow.graph.model import GraphModel, Route
from fanflow.graph.paths import reach
from fanflow.graphfile.format.fields import FINALIZE

AT_THE_LIMIT = "(max_iterations)"


@dataclass(frozen=True)
class Loop:
    """`routes` lead back to the judge. `way_out` is the choice that replaces them, to `exit`."""

    routes: frozenset[object]
    way_out: str
    exit: str


def find_loops(model: GraphModel) -> dict[str, Loop]:
    """By judge. One in a branch leaves to its join, since no branch may reach the end."""
    fan_of = {name: fan for fan in find_fan_outs(model) for name in fan.members}
    loops = {}
    for link in (link for link in model.links if isinstance(link, Route)):
        fan = fan_of.get(link.source)
        stops = (fan.fork,) if fan else ()
        before = set(reach([link.source], model.predecessors, stops.__contains__)) - {*stops}
        if routes := frozenset(key for key, to in link.choices.items() if to in before):
            end = fan.join if fan else FINALIZE
            way_out = next((key for key, to in link.choices.items() if to == end), AT_THE_LIMIT)
            loops[link.source] = Loop(routes, str(way_out), end)
    return loops


def with_loop_exits(model: GraphModel) -> GraphModel:
    loops = find_loops(model)
    links = [
        replace(link, choices={**link.choices, loop.way_out: loop.exit})
        if isinstance(link, Route) and (loop := loops.get(link.source))
        else link
        for link in model.links
    ]
    # Each judge has the bound to itself, and several may send the run back to one node.
    most = model.max_iterations * len(loops) if model.max_iterations and loops else None
    return replace(model, links=tuple(links), max_iterations=most)
