"""Walks over a graph's edges."""

from collections.abc import Callable, Iterable, Mapping, Sequence

Neighbours = Mapping[str, Sequence[str]]


def reach(
    starts: Iterable[str], neighbours: Neighbours, stop: Callable[[str], bool] = lambda _: False
) -> list[str]:
    """The starts and all that they lead to, nearest first. The walk does not go past a stop."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for name in found:
        if not stop(name):
            fresh = [each for each in neighbours[name] if each not in seen]
            seen.update(fresh)
            found.extend(fresh)
    return found


def back_edges(start: str, successors: Neighbours) -> list[tuple[str, str]]:
    """The edges that close a loop. Without them, what `start` leads to has none."""
    found = []
    seen = {start}
    path = {start: iter(successors[start])}  # A stack, as a long graph would overflow recursion.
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
