"""Adding an id to the `Card(…)` of a project that was created without one."""

from textwrap import dedent, indent

import libcst as cst

from fanflow.scaffold.branch import splices
from fanflow.scaffold.branch.draft import Draft
from fanflow.scaffold.branch.python.source import Code, arguments_to, assignment, read_source
from fanflow.scaffold.changes import CannotEdit

_INDENT = "    "


def with_id(path: str, content: bytes, id_lines: str) -> bytes:
    """Return agent_card.py with `id_lines` as the card's last argument, unless it has an id.

    Raises CannotEdit if `CARD` is not a plain call of `Card`.
    """
    draft = Draft({path: content})
    call = _card_in(draft, path)
    if "id" in (arguments_to("Card", call) or {}):
        return content
    draft[path] = _with_last_argument(call, id_lines)
    _card_in(draft, path)  # Checks that the edited file still parses.
    [change] = draft.changes()
    return change.after or content


def _card_in(draft: Draft, path: str) -> Code:
    source = read_source(draft, path)
    match assignment(source.definitions.get("CARD", source.tree)):
        case (_, cst.Call(func=function, args=[*_, last]) as call):
            # `**fields` may hold an id already.
            if Code(source, function).last_name == "Card" and last.star != "**":
                return Code(source, call)
    raise CannotEdit("CARD is not a plain `Card(…)`", at=path)


def _with_last_argument(call: Code, lines: str) -> str:
    """Lay the call out with one argument a line. Edits go from the end, so positions stay valid."""
    source, arguments = call.source, cst.ensure_type(call.node, cst.Call).args
    text, spans = source.text, [source.span(each) for each in arguments]
    last, bracket = spans[-1], source.span(call.node).end - 1
    margin = splices.line_prefix(text, last.start)
    if not splices.ends_line(text, last.end):
        text = splices.splice(text, bracket, bracket, "\n")
    text = splices.add_lines(
        text, last.end, indent(dedent(lines), margin if margin.isspace() else _INDENT)
    )
    if not isinstance(arguments[-1].comma, cst.Comma):
        text = splices.splice(text, last.end, last.end, ",")
    for start, _ in reversed(spans):
        if splices.line_prefix(text, start).strip():
            text = splices.splice(text, len(text[:start].rstrip()), start, f"\n{_INDENT}")
    return text
