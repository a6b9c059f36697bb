"""An answer's Markdown as views for the page, so that no HTML is ever made of it."""

import re
from html import unescape
from typing import Any
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

LONGEST = 100_000  # Characters. Some texts of this length take a second.
LINKS = re.compile(r"(https?://|mailto:)", re.IGNORECASE)

_parser = MarkdownIt("js-default", {"maxNesting": 20})
_parser.disable("reference")  # It would hide a list of sources, written as `[1]: https://…`.

View = str | dict[str, Any]


def views_of(text: str) -> list[View] | None:
    """None for a text that is better left as it is: too long, or with words that would be lost."""
    if len(text) > LONGEST:
        return None
    tree = SyntaxTreeNode(_parser.parse(text))
    nodes = list(tree.walk(include_self=False))
    kept = "".join(map(_words_of, nodes))
    has_text = any(node.content for node in nodes)  # Unlike "1999." or "#".
    return _inside(tree) if has_text and _letters(kept) >= _letters(unescape(text)) else None


def _words_of(node: SyntaxTreeNode) -> str:
    about = (str(node.attrs.get(name, "")) for name in ("href", "src", "title"))
    return "".join(["" if node.children else node.content, node.info, *map(unquote, about)])


def _letters(text: str) -> int:
    return sum(map(str.isalnum, text))


def _inside(node: SyntaxTreeNode) -> list[View]:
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
            return _link(str(node.attrs["href"]), _inside(node))
        case "image":  # To load it would tell its host that the answer has been read.
            return _link(str(node.attrs["src"]), [f"Image: {node.content or node.attrs['src']}"])
        case "heading":  # Below those of the page.
            return [_element("h4" if node.tag in ("h1", "h2") else "h5", _inside(node))]
        case "em" | "strong" if _is_notation(node):
            return [node.markup, *_inside(node), node.markup]
        case "ordered_list":
            digits = max(len(item.info) for item in node.children)
            return [_element("ol", _inside(node), style=f"padding-left: {digits + 2}ch")]
        case "list_item":  # With its number as it was written.
            return [_element("li", _inside(node), value=node.info or None)]
    if node.type == "inline" or node.hidden:
        return _inside(node)
    return [_element(node.tag, _inside(node), **node.attrs)]


def _is_notation(emphasis: SyntaxTreeNode) -> bool:
    """As in `2*3*4` and `__init__`."""
    before = emphasis.previous_sibling
    is_joined = before and before.type == "text" and re.search(r"[0-9A-Za-z)]$", before.content)
    return bool(is_joined) or emphasis.markup == "__"


def _link(address: str, words: list[View]) -> list[View]:
    if not LINKS.match(address):
        return [*words, f" ({address})"]
    return [_element("a", words, href=address, title=address, target="_blank", rel="noreferrer")]


def _element(tag: str, children: list[View], **attributes: object) -> View:
    return {"tag": tag, "attributes": attributes, "children": children}
