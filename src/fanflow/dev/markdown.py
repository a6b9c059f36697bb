"""An answer's Markdown as views for the page, so that no HTML is ever made of it."""

import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

LONGEST = 100_000  # Characters. Some texts of this length take a second.
LINKS = re.compile(r"(https?://|mailto:)", re.IGNORECASE)

_parser = MarkdownIt("js-default", {"maxNesting": 20})
_parser.disable("reference")  # It would hide a list of sources, written as `[1]: https://…`.

View = str | dict[str, Any]


def views_of(text: str) -> list[View] | None:
    """None for a text that is better left as it is."""
    if len(text) > LONGEST or _is_deeper_than_we_read(tokens := _parser.parse(text)):
        return None
    return _inside(SyntaxTreeNode(tokens))


def _is_deeper_than_we_read(tokens: list[Token]) -> bool:
    """The parser would drop what is in there."""
    return any(token.level >= _parser.options["maxNesting"] - 1 for token in tokens)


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
            return [_element("pre", [node.content])]
        case "link":
            return _link(str(node.attrs["href"]), _inside(node))
        case "image":  # To load it would tell its host that the answer has been read.
            return _link(str(node.attrs["src"]), [f"Image: {node.content or node.attrs['src']}"])
        case "heading":  # Below those of the page.
            return [_element("h4" if node.tag in ("h1", "h2") else "h5", _inside(node))]
    if node.type == "inline" or node.hidden:
        return _inside(node)
    return [_element(node.tag, _inside(node), **node.attrs)]


def _link(address: str, words: list[View]) -> list[View]:
    if not LINKS.match(address):
        return [*words, f" ({address})"]
    return [_element("a", words, href=address, title=address, target="_blank", rel="noreferrer")]


def _element(tag: str, children: list[View], **attributes: object) -> View:
    return {"tag": tag, "attributes": attributes, "children": children}
