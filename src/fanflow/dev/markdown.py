"""Parses an answer's Markdown into a JSON tree of elements, so that the page parses no HTML."""

import re
from html import unescape
from typing import Any
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

MAX_LENGTH = 100_000  # The most characters to parse, which can take a second.
SAFE_SCHEMES = re.compile(r"(https?://|mailto:)", re.IGNORECASE)

_parser = MarkdownIt("js-default", {"maxNesting": 20})
_parser.disable("reference")  # That rule would hide sources written as `[1]: https://…`.

View = str | dict[str, Any]
"""A piece of text, or an element with a `tag`, `attributes` and `children`."""


def views_of(text: str) -> list[View] | None:
    """Return the parsed text, or None if it is too long or rendering would lose some of it."""
    if len(text) > MAX_LENGTH:
        return None
    tree = SyntaxTreeNode(_parser.parse(text))
    nodes = list(tree.walk(include_self=False))
    kept = "".join(map(_text_of, nodes))
    has_text = any(node.content for node in nodes)  # False for "1999." or "#".
    return (
        _child_views(tree)
        if has_text and _letter_count(kept) >= _letter_count(unescape(text))
        else None
    )


def _text_of(node: SyntaxTreeNode) -> str:
    about = (str(node.attrs.get(name, "")) for name in ("href", "src", "title"))
    return "".join(["" if node.children else node.content, node.info, *map(unquote, about)])


def _letter_count(text: str) -> int:
    return sum(map(str.isalnum, text))


def _child_views(node: SyntaxTreeNode) -> list[View]:
    return [view for child in node.children for view in _views(child)]


def _views(node: SyntaxTreeNode) -> list[View]:
    match node.type:
        case "text":
            return [node.content]
        case "softbreak" | "hardbreak":
            return ["\n"]
        case "code_inline":
            return [_element("code", [node.content])]
        case "fence" | "code_block":
            return [_element("pre", [node.content], title=node.info or None)]
        case "link":
            return _link(str(node.attrs["href"]), _child_views(node))
        case "image":  # Loading it would tell its host that the answer has been read.
            return _link(str(node.attrs["src"]), [f"Image: {node.content or node.attrs['src']}"])
        case "heading":  # These rank below the page's own headings.
            return [_element("h4" if node.tag in ("h1", "h2") else "h5", _child_views(node))]
        case "em" | "strong" if _is_notation(node):
            return [node.markup, *_child_views(node), node.markup]
        case "ordered_list":
            digits = max(len(item.info) for item in node.children)
            return [_element("ol", _child_views(node), style=f"padding-left: {digits + 2}ch")]
        case "list_item":  # It keeps the number that it was written with.
            return [_element("li", _child_views(node), value=node.info or None)]
    if node.type == "inline" or node.hidden:
        return _child_views(node)
    return [_element(node.tag, _child_views(node), **node.attrs)]


def _is_notation(emphasis: SyntaxTreeNode) -> bool:
    """Return whether emphasis is really maths or code, as in `2*3*4` and `__init__`."""
    before = emphasis.previous_sibling
    is_joined = before and before.type == "text" and re.search(r"[0-9A-Za-z)]$", before.content)
    return bool(is_joined) or emphasis.markup == "__"


def _link(address: str, words: list[View]) -> list[View]:
    if not SAFE_SCHEMES.match(address):
        return [*words, f" ({address})"]
    return [_element("a", words, href=address, title=address, target="_blank", rel="noreferrer")]


def _element(tag: str, children: list[View], **attributes: object) -> View:
    return {"tag": tag, "attributes": attributes, "children": children}
