"""A three-way merge of lines. Unlike git's, it takes changes to adjacent lines."""

from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from fanflow.scaffold.three_way.sides import Sides

Resolve = Callable[[str, str], str]
"""Returns the text for a conflict, given the lines of `yours` and of `theirs`."""


class _Hunk(NamedTuple):
    """One side's replacement for the lines of `base` from `start` to `end`."""

    start: int
    end: int
    is_yours: bool
    lines: list[str]


def merge_lines(texts: Sides[str], resolve: Resolve) -> tuple[str, list[int]]:
    """Return the merged text, and the number of the line of `yours` at each conflict."""
    yours, base, theirs = texts.map(split_lines)
    hunks = sorted([*_hunks(base, yours, is_yours=True), *_hunks(base, theirs, is_yours=False)])
    parts, conflicts, position, shift = [], [], 0, 0
    for group in _overlapping(hunks):
        start, end = group[0].start, max(each.end for each in group)
        own, other = ([each for each in group if each.is_yours is side] for side in (True, False))
        sides = Sides(*(_applied(each, base, start, end) for each in (own, [], other)))
        parts += base[position:start]
        if not sides.differ:
            parts.append(sides.merged)
        elif base and start == len(base) and not _share_lines(*group):  # Both added to the end.
            parts.append(_ended(sides.theirs) + sides.yours)
        else:
            parts.append(resolve(sides.yours, sides.theirs))
            conflicts.append(start + shift + 1)
        position = end
        shift += sum(len(each.lines) - (each.end - each.start) for each in own)
    return "".join([*parts, *base[position:]]), conflicts


def take_yours(yours: str, theirs: str) -> str:
    return yours


def take_both(yours: str, theirs: str) -> str:
    return _ended(yours) + theirs


def with_markers(yours: str, theirs: str) -> str:
    return f"<<<<<<< yours\n{_ended(yours)}=======\n{_ended(theirs)}>>>>>>> new template\n"


def split_lines(text: str) -> list[str]:
    """Split at line feeds alone, and keep them. `splitlines` would split at form feeds too."""
    *lines, last = text.split("\n")
    return [f"{line}\n" for line in lines] + [last] * bool(last)


def _hunks(base: list[str], changed: list[str], *, is_yours: bool) -> Iterator[_Hunk]:
    for kind, start, end, first, last in SequenceMatcher(a=base, b=changed).get_opcodes():
        if kind != "equal":
            yield _Hunk(start, end, is_yours, changed[first:last])


def _overlapping(hunks: list[_Hunk]) -> list[list[_Hunk]]:
    groups: list[list[_Hunk]] = []
    for hunk in hunks:
        if groups and any(_overlap(earlier, hunk) for earlier in groups[-1]):
            groups[-1].append(hunk)
        else:
            groups.append([hunk])
    return groups


def _overlap(first: _Hunk, second: _Hunk) -> bool:
    if second.start != first.end:
        return second.start < first.end
    # Adjacent hunks that add the same line may be one change, which must not be made twice.
    return first.start == second.end or _share_lines(first, second)


def _share_lines(*hunks: _Hunk) -> bool:
    return any(line.strip() and line in hunks[-1].lines for line in hunks[0].lines)


def _applied(hunks: list[_Hunk], base: list[str], start: int, end: int) -> str:
    lines = []
    for hunk in hunks:
        lines += [*base[start : hunk.start], *hunk.lines]
        start = hunk.end
    return "".join([*lines, *base[start:end]])


def _ended(text: str) -> str:
    return text if text.endswith("\n") or not text else f"{text}\n"
