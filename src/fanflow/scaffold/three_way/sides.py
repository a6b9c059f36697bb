"""The three versions of something, and the rules and findings of one file's merge."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
U = TypeVar("U")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Sides(Generic[T]):
    """The three versions of one value."""

    yours: T
    base: T
    theirs: T

    def __iter__(self) -> Iterator[T]:
        return iter((self.yours, self.base, self.theirs))

    def map(self, function: Callable[[T], U]) -> "Sides[U]":
        return Sides(*map(function, self))

    @property
    def differ(self) -> bool:
        """Whether both sides changed the value, in different ways."""
        return self.yours != self.base and self.theirs not in (self.base, self.yours)

    @property
    def merged(self) -> T:
        """The side that changed the value, or `yours` if both did."""
        return self.theirs if self.yours == self.base else self.yours


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How a merge settles what both sides changed. The names are shell patterns."""

    yours_win: Sequence[str] = ()
    theirs_win: Sequence[str] = ()
    """Names of Python definitions and arguments, for which that side is taken with no conflict."""
    keeps_edited: bool = True
    """Whether a definition that `theirs` removes stays if `yours` has edited it."""
    used_elsewhere: Collection[tuple[str, str]] = ()
    """Definitions that other files import, and so must stay: pairs of a file's stem and a name."""
    marks_conflicts: bool = False
    """Whether a conflict is written with git's markers, and not as `yours`."""


class Place(NamedTuple):
    """A part of a file. `line` counts in `yours`, and `name` is that of a definition, if any."""

    path: str
    line: int | None = None
    name: str = ""

    @property
    def at(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path

    def is_named(self, patterns: Collection[str]) -> bool:
        return any(fnmatchcase(self.name, each) for each in patterns)


@dataclass
class Findings:
    """The places at which a merge could not take the template's change."""

    conflicts: list[Place] = field(default_factory=list)
    kept: list[Place] = field(default_factory=list)
    """Where `yours` stands by rule: it wins, or it edited or deleted what `theirs` changed too."""


def merged_order(sides: Sides[Iterable[Key]]) -> list[Key]:
    """Return every key of `yours` and `theirs`, with each new one after its predecessor."""
    yours, base, theirs = sides.map(list)
    shared = {*yours} & {*base} & {*theirs}
    orders = Sides(yours, base, theirs).map(lambda keys: [key for key in keys if key in shared])
    order, others = (yours, theirs) if orders.merged == orders.yours else (theirs, yours)
    index = 0
    for key in others:
        if key not in order:
            order.insert(index, key)
        index = order.index(key) + 1
    return order
