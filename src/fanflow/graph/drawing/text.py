"""Draws a graph as text for a terminal.

    START ─┬─ agent_a ─┬─ merge ── END
           └─ agent_b ─┘

A solid line is an edge that is always taken. A dashed line is a router's edge, or leads to a
standby. A line of nodes ends at a choice, and the choice's targets are drawn below it.
"""

from collections.abc import Iterator
from itertools import zip_longest

from rich.cells import cell_len

from fanflow.graph.fan_outs import FanOut, find_fan_outs
from fanflow.graph.model import END, START, Chain, GraphModel, Link, Node, Route, label, vote_of

Block = list[str]  # Rows of text. The first is the main line.


def draw_text(model: GraphModel, width: int = 100) -> str:
    """Return a drawing of the graph, wrapped to `width`, and then notes on its nodes' options."""
    parts = _Drawing(model, width).parts()
    notes = [f"{node.name}: {text}" for node in model.nodes if (text := "; ".join(_notes(node)))]
    if model.max_iterations:
        notes.append(f"a loop makes at most {model.max_iterations} passes")
    return "\n\n".join("\n".join(row.rstrip() for row in part) for part in (*parts, notes) if part)


class _Drawing:
    def __init__(self, model: GraphModel, width: int) -> None:
        self.model = model
        self.width = width
        self.fan_outs = {fan.fork: fan for fan in find_fan_outs(model)}
        self.drawn: set[str] = set()
        self.starts = [START]

    def parts(self) -> Iterator[Block]:
        for start in self.starts:  # The list grows as choices are drawn.
            if start not in self.drawn and start != END:
                yield from self._line(start)

    def _line(self, name: str) -> Iterator[Block]:
        """Draw from a node until END, a choice or a node already drawn, wrapping at the width."""
        rows = [label(name)]
        while name != END and name not in self.drawn:
            self.drawn.add(name)
            block, following = self._next_segment(name)
            if len(rows[0]) > len(label(name)) and _width(rows) + _width(block) > self.width:
                yield rows
                rows = [label(name)]
            rows = _beside(rows, block)
            name = following
        yield rows

    def _next_segment(self, name: str) -> tuple[Block, str]:
        """Return the drawing of what follows a node, and the node at which to continue."""
        if fan := self.fan_outs.get(name):
            return _beside(self._fan_out(fan), [label(fan.join)]), fan.join
        link = self.model.links_from[name][0]
        if isinstance(link, Route):
            self.starts.extend(link.targets)
            rows = [f"{_dashed(key, to)}> {label(to)}" for key, to in link.choices.items()]
            return _beside(_fork(len(rows)), rows), END
        return [f" ── {label(link.target)}"], link.target

    def _fan_out(self, fan: FanOut) -> Block:
        rows = [self._branch(fan, link, head) for link, head in _outgoing(self.model, fan.fork)]
        longest = max(map(cell_len, rows))
        rows = [row + "─" * (longest + 1 - cell_len(row)) for row in rows]
        meet = ["┬─ ", *["┤"] * (len(rows) - 2), "┘"] if len(rows) > 1 else ["─ "]
        return _beside(_beside(_fork(len(rows)), rows), meet)

    def _branch(self, fan: FanOut, link: Link, head: str) -> str:
        if isinstance(link, Route):
            lead = _dashed(
                " or ".join(str(k) for k, to in link.choices.items() if to == head), head
            )
        else:
            lead = "─ each item ─" if link.items else "─"
        if self.model.is_standby(head):
            lead = f"{lead if isinstance(link, Route) else '╌'} standby ╌"
        names = [] if head in (fan.join, END) else [head]
        while names and (after := self.model.links_from[names[-1]][0]).targets != (fan.join,):
            if isinstance(after, Route):
                self.starts.append(names[-1])
                return f"{lead} {' ── '.join(names)} (see below) "
            self.drawn.add(names[-1])
            names.append(after.target)
        self.drawn.update(names)
        return f"{lead} {' ── '.join(names)} " if names else lead


def _outgoing(model: GraphModel, fork: str) -> list[tuple[Link, str]]:
    return [(model.link_between(fork, head), head) for head in model.successors[fork]]


def _dashed(key: object, target: str) -> str:
    return "╌" if key == target else f"╌ {key} ╌"


def _fork(count: int) -> Block:
    return [" ─┬", *["  ├"] * (count - 2), "  └"] if count > 1 else [" ─"]


def _width(block: Block) -> int:
    return max(map(cell_len, block))


def _beside(left: Block, right: Block) -> Block:
    width = _width(left)
    return [
        one + " " * (width - cell_len(one)) + two
        for one, two in zip_longest(left, right, fillvalue="")
    ]


def _notes(node: Node) -> Iterator[str]:
    """Describe a node's join and options, in one phrase each."""
    if join := node.join:
        if join.first:
            yield f"goes on after the first {join.first} to succeed"
        else:
            yield f"needs {join.require} of its branches to succeed"
        if (vote := vote_of(join)) and vote.arbiter:
            yield f"goes on once {vote.agree or 'the others'} agree, or {vote.arbiter} has answered"
        elif vote and vote.agree:
            yield f"goes on once {vote.agree} agree"
        elif join.until:
            name = getattr(join.until, "__name__", "its `until`")
            yield f"goes on once {'the vote is decided' if vote else f'{name} says so'}"
        if join.hedge:
            yield f"starts a standby after {join.hedge:g} s"
        if join.timeout:
            yield f"waits {join.timeout:g} s at most"
        if join.max_concurrency:
            yield f"lets {join.max_concurrency} run at a time"
    if isinstance(node.action, Chain):
        yield f"a chain of {len(node.action.steps)} steps"
    if node.weight != 1:
        yield f"weight {node.weight:g}"
    if node.timeout:
        yield f"timeout {node.timeout:g} s"
    if node.retries:
        yield f"retries {node.retries}"
