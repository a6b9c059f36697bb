"""Parses an answer's Markdown into a JSON tree of elements, so that the page parses no HTML.

Only markup may disappear. Answers often hold paths, patterns and code outside any fence, so the
syntax is narrower than CommonMark's, and a text that would still change is not rendered at all.
"""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.tree import SyntaxTreeNode

MAX_LENGTH = 100_000  # The most characters to parse, which can take a second.
SAFE_SCHEMES = re.compile(r"(https?://|mailto:)", re.IGNORECASE)

# How `merge_results` separates and labels the branches' answers.
_SEPARATOR = re.compile(r"\n\n---\n\n(?=\[.+\]\n)")
_LABELLED = re.compile(r"(\[.+\])\n((?s:.*))")
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"(?s:.*)[}\]]\s*')
_CODE_LINE = re.compile(
    r"""^(\+|@@)          # A diff.
      | ^\s*([-*]\ +){2}  # A crontab.
      | ^>(>|\s*[=\d])    # A prompt, or a comparison.
      | \\$               # A continued command.
    """,
    re.VERBOSE,
)
# Emphasis begins and ends at a word's edge, and so not in `*.log`, `src/**` or `2*3*4`. Unlike in
# CommonMark, `**` may touch Chinese, Japanese or Korean letters, as particles follow with no space.
_OPENER = re.compile(r"""(?<![^\s(\["'“‘—])\*(?=[\w"'“‘(\[`])|(?<![0-9A-Za-z)\]/])\*{2,3}[^\s/*]""")
_CLOSER = re.compile(r"""(?<=[\w.!?:%)\]"'”’`])\*(?![\w*])|(?<=[^\s/])\*{2,3}(?![/*])""")
_LANGUAGE = re.compile(r"[A-Za-z][\w+#-]*|", re.ASCII)
_OPERATORS = re.compile(r"[=;/\\<>{}|^]")

View = str | dict[str, Any]
"""A piece of text, or an element with a `tag`, `attributes` and `children`."""


class _Parser(MarkdownIt):
    def __init__(self) -> None:
        super().__init__("js-default", {"maxNesting": 20})
        # These rules would drop `[1]: https://…`, `&lt;`, YAML's `---` and the `\` of `\.ssh`.
        self.disable(["reference", "entity", "lheading", "text_join"])
        self.inline.ruler.at("emphasis", _read_asterisks)

    def validateLink(self, url: str) -> bool:
        """Take only web and mail addresses for links, so that `handlers[0](event)` stays text."""
        return bool(SAFE_SCHEMES.match(url))


def _read_asterisks(state: StateInline, silent: bool) -> bool:
    """Read a run of `*` as emphasis marks. `_` is never one, as in `_id` and `__init__`."""
    start = state.pos
    if state.src[start] != "*" or not emphasis.tokenize(state, silent):
        return False
    opens, closes = (bool(each.match(state.src, start)) for each in (_OPENER, _CLOSER))
    for delimiter in state.delimiters[start - state.pos :]:
        delimiter.open, delimiter.close = opens, closes
    return True


_parser = _Parser()


def views_of(text: str) -> list[View] | None:
    """Return the parsed text, or None if it should be shown as it is.

    Each branch's part of a merged answer is parsed on its own, as it was written on its own.
    """
    if len(text) > MAX_LENGTH:
        return None
    parts = _SEPARATOR.split(text)
    return [_section(each) for each in parts] if parts[1:] else _rendered(text)


def _section(part: str) -> View:
    label, text = found.groups() if (found := _LABELLED.fullmatch(part)) else ("", part)
    heading = [_element("header", [label])] if label else []
    return _element("section", [*heading, *(_rendered(text) or [_element("p", [text])])])


def _rendered(text: str) -> list[View] | None:
    if _JSON.fullmatch(text):
        return [_element("pre", [text])]
    text = re.sub(r"\A (?=\S)", "", text)  # Many models begin with a space, which is no indent.
    tree, lines = SyntaxTreeNode(_parser.parse(text)), re.split(r"\r\n?|\n", text)
    nodes = list(tree.walk(include_self=False))
    is_faithful = (
        any(node.content for node in nodes)  # False for "1999." or "#".
        and _letter_count("".join(map(_text_of, nodes))) >= _letter_count(text)
        and not any(_is_unfenced_code(node, lines) for node in nodes)
    )
    return _child_views(tree) if is_faithful else None


def _is_unfenced_code(node: SyntaxTreeNode, lines: Sequence[str]) -> bool:
    """Return whether a block has indentation or signs that rendering would drop."""
    if node.type == "fence":
        # The rest of the opening line is not shown, so it may only name a language.
        return not (node.content and _LANGUAGE.fullmatch(node.info.strip()))
    if not node.map or node.type in ("bullet_list", "ordered_list", "list_item", "blockquote"):
        return bool(node.map and node.level == 0 and lines[node.map[0]][:1].isspace())
    own = lines[slice(*node.map)]
    if node.type == "paragraph":
        pairs = zip(own, node.children[0].content.split("\n"), strict=False)
        columns = {len(line.rstrip()) - len(words.strip()) for line, words in pairs}
        if len(columns) > 1 or (node.level == 0 and columns != {0}):
            return True
    return node.type == "code_block" or any(map(_CODE_LINE.search, own))


def _text_of(node: SyntaxTreeNode) -> str:
    about = (str(node.attrs.get(name, "")) for name in ("href", "src", "title"))
    info = "" if node.type == "text_special" else node.info
    return "".join(["" if node.children else node.content, info, *map(unquote, about)])


def _letter_count(text: str) -> int:
    return sum(map(str.isalnum, text))


def _child_views(node: SyntaxTreeNode) -> list[View]:
    return [view for child in node.children for view in _views(child)]


def _views(node: SyntaxTreeNode) -> list[View]:
    match node.type:
        case "text":
            return [node.content]
        case "text_special":  # It keeps its backslash.
            return [node.markup]
        case "softbreak" | "hardbreak":
            return ["\n"]
        case "code_inline":
            return [_element("code", [node.content])]
        case "fence":
            return [_element("pre", [node.content], title=node.info or None)]
        case "link":
            return [_link(node, "href", _child_views(node))]
        case "image":  # Loading it would tell its host that the answer has been read.
            return [_link(node, "src", [f"Image: {node.content or node.attrs['src']}"])]
        case "heading":  # These rank below the page's own headings.
            return [_element("h4" if node.tag in ("h1", "h2") else "h5", _child_views(node))]
        case "em" if any(_OPERATORS.search(e.content) for e in node.children if e.type == "text"):
            return [node.markup, *_child_views(node), node.markup]  # As in `char *p = (int*) q`.
        case "ordered_list":
            digits = max(len(item.info) for item in node.children)
            return [_element("ol", _child_views(node), style=f"padding-left: {digits + 2}ch")]
        case "list_item":  # It keeps the number or the sign that it was written with.
            marker = "disc" if node.markup == "*" else f'"{node.info}{node.markup} "'
            return [_element("li", _child_views(node), style=f"list-style-type: {marker}")]
    if node.type == "inline" or node.hidden:
        return _child_views(node)
    return [_element(node.tag, _child_views(node), **node.attrs)]


def _link(node: SyntaxTreeNode, attribute: str, words: list[View]) -> View:
    address = node.attrs[attribute]
    title = f"{node.attrs.get('title', '')} {address}".strip()
    return _element("a", words, href=address, title=title, target="_blank", rel="noreferrer")


def _element(tag: str, children: list[View], **attributes: object) -> View:
    return {"tag": tag, "attributes": attributes, "children": children}
