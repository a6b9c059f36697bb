"""Bounds the loops of judges: after its last allowed verdict, a judge's loop exits."""

from dataclasses import dataclass, replace

from fanflow.graph.fan_outs import find_fan_outs
from fanflow.graph.model import GraphModel, Route
from fanflow.graph.paths import reach
from fanflow.graphfile.format.fields import FINALIZE

LIMIT_ROUTE = "(max_iterations)"  # The route added for a judge that has no edge to its loop's exit.


@dataclass(frozen=True)
class Loop:
    """A loop through a judge.

    `routes` are those that lead back to the judge. At `max_iterations` the run takes `exit_route`
    instead, which leads to the node `exit`.
    """

    routes: frozenset[object]
    exit_route: str
    exit: str


def find_loops(model: GraphModel) -> dict[str, Loop]:
    """Return each judge's loop, by the judge's name.

    A loop exits to `finalize`, or to the join if it is in a branch, since no branch may end the
    run.
    """
    fan_of = {name: fan for fan in find_fan_outs(model) for name in fan.members}
    loops = {}
    for link in (link for link in model.links if isinstance(link, Route)):
        fan = fan_of.get(link.source)
        stops = (fan.fork,) if fan else ()
        upstream = set(reach([link.source], model.predecessors, stops.__contains__)) - {*stops}
        if routes := frozenset(key for key, to in link.choices.items() if to in upstream):
            end = fan.join if fan else FINALIZE
            exit_route = next((key for key, to in link.choices.items() if to == end), LIMIT_ROUTE)
            loops[link.source] = Loop(routes, str(exit_route), end)
    return loops


def with_loop_exits(model: GraphModel) -> GraphModel:
    """Return the model with an exit route added to each judge that is in a loop."""
    loops = find_loops(model)
    links = [
        replace(link, choices={**link.choices, loop.exit_route: loop.exit})
        if isinstance(link, Route) and (loop := loops.get(link.source))
        else link
        for link in model.links
    ]
    # The bound applies to each judge separately, and several may send the run back to one node.
    max_iterations = model.max_iterations * len(loops) if model.max_iterations and loops else None
    return replace(model, links=tuple(links), max_iterations=max_iterations)
