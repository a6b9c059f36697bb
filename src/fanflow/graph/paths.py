"""Graph traversals: reachability, and finding loops."""

from collections.abc import Callable, Iterable, Mapping, Sequence

Neighbours = Mapping[str, Sequence[str]]


def reach(
    starts: Iterable[str], neighbours: Neighbours, stop: Callable[[str], bool] = lambda _: False
) -> list[str]:
    """Return `starts` and every node reachable from them, in breadth-first order.

    A node for which `stop` is true is included, but its neighbours are not followed.
    """
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for name in found:
        if not stop(name):
            unseen = [each for each in neighbours[name] if each not in seen]
            seen.update(unseen)
            found.extend(unseen)
    return found


def back_edges(start: str, successors: Neighbours) -> list[tuple[str, str]]:
    """Return the edges that close a loop. Without them, the graph from `start` is acyclic."""
    found = []
    seen = {start}
    path = {start: iter(successors[start])}  # A stack: recursion would overflow on a long graph.
    while path:
        source = next(reversed(path))
        target = next(path[source], None)
        if target is None:
            path.popitem()
        elif target in path:
            found.append((source, target))
        elif target not in seen:
            seen.add(target)
            path[target] = iter(successors[target])
    return found
