"""Finds the answer that a reply marks as its own.

A false agreement between two replies is worse than a missed one, so where the end of an answer is
in doubt, more of the text is taken. Every pattern here takes linear time.
"""

import json
import re
from contextlib import suppress

MAX_WRAPPERS = 6

_STRING = r'"(?:[^"\\]|\\.)*+"'
_MARK = re.compile(
    rf"""
    (?P<json>"(?:final[ _]?)?answer"\s{{0,9}}:\s*+)(?:{_STRING})?
    | "\w{{1,40}}+"\s{{0,9}}:\s{{0,9}}{_STRING}    # Another field, whose text marks nothing.
    | (?P<boxed>\\boxed\s?\{{)
    | (?P<tag><answer>)
    | (?P<hashes>^\#{{4}}\ (?=[^\n]{{1,200}}+\Z))
    | \b(?:if|whether|hope|sure|when|unless)\ the\ (?:\w{{1,9}}\ )?answer\ is
    | (?P<phrase>\b(?:the|my|final|correct)\ (?:(?:final|correct|best|right|closest)\ )?answer\ is\b
        (?!\ (?:not|simple|clear|correct|incorrect|right|wrong|based|above|below|as\ follows)\b))
    | (?P<label>(?:^[\#>*_ -]{{0,6}}(?<!\ \ )|\b(?:final|the|my|correct)\ |\b(?=(?-i:A)))
        answer[*_]{{0,3}}\ ?:
        | ^[\#*]{{2,6}}\ ?(?:final\ )?answer\**$)
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE | re.DOTALL,
)
_BRACE = re.compile(r"[{}]")
_BARE_JSON_VALUE = re.compile(r"(?:[^,}\n]|,(?=\d))*")
# The end of an answer in prose. A full stop after an initial or a title, as in "St.", is none.
_END_OF_ANSWER = re.compile(
    r"""(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\bMrs)(?<!\bvs)[.!。](?=[*_"”]{0,3}\s{1,9}[*_(]{0,3}[A-Z])
    | ,?\ because\ | \n(?=\n|[*_]{0,2}[A-Z][a-z])""",
    re.VERBOSE,
)
_BOLD = re.compile(r"(?<!\w)\*\*|\*\*(?!\w)")
_LATEX = {r"\$": "$", r"\%": "%", "{,}": ",", r"\!": "", r"\,": " ", "\\ ": " "}
_WRAPPERS = [
    *(("***",) * 2, ("**",) * 2, ("*",) * 2, ("__",) * 2, ("_",) * 2, ("`",) * 2),
    *(('"', '"'), ("'", "'"), ("“", "”"), ("‘", "’"), ("«", "»"), ("「", "」")),
    *(("$$", "$$"), ("$", "$"), (r"\(", r"\)"), (r"\[", r"\]")),
    *((rf"\{command}{{", "}") for command in ("text", "textbf", "mathrm", "mathbf")),
]
_FENCED_OR_LETTER = re.compile(r"```\w*+\n((?:[^`]|`(?!``))*+)```|\(([A-Za-z])\)")


def final_answer(text: str) -> str:
    """Return the answer that a reply marks as its own, or with no mark, the whole reply.

    A mark is a JSON `answer`, `\\boxed{…}`, "the answer is …", "Answer: …", `<answer>` or a last
    line `#### …`. The last mark counts. Markdown emphasis and wrapping quotes are removed.
    """
    return marked_answer(text) or _unwrapped(text)


def marked_answer(text: str) -> str:
    """Return the answer after a reply's last mark, or "" if it has none."""
    text = text.replace("\r\n", "\n").strip()
    marks = [each for each in _MARK.finditer(text) if each.lastgroup]
    if not marks:
        return ""
    kind = str(marks[-1].lastgroup)
    rest = text[marks[-1].end(kind) :]
    if kind == "json":
        return _unwrapped(_json_value(rest))
    if kind == "tag":
        return _unwrapped(rest.partition("</")[0])
    answer = _braced(rest) if kind == "boxed" else _prose(rest)
    for latex, plain in _LATEX.items() if kind == "boxed" or "$" in rest else ():
        answer = answer.replace(latex, plain)
    return _unwrapped(answer)


def _json_value(text: str) -> str:
    """Return the value at the start of `text`, which need not be valid JSON."""
    if not text.startswith(('"', "[", "{")):
        bare = _BARE_JSON_VALUE.match(text)
        return "" if not bare or bare[0].strip() == "null" else bare[0]
    with suppress(ValueError, RecursionError):
        value, end = json.JSONDecoder(strict=False).raw_decode(text)
        if text[end:].lstrip()[:1] in ",}`":  # Otherwise the string has a quote in it.
            return value if isinstance(value, str) else text[:end]
    return text.partition("\n")[0].rstrip(" ,}")


def _braced(text: str) -> str:
    """Return the text up to the brace that closes the mark, or "" if the reply was cut off."""
    depth = 1
    for brace in _BRACE.finditer(text):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[: brace.start()]
    return ""


def _prose(text: str) -> str:
    """Return the answer's sentence. One that begins on a new line runs to the end of the reply."""
    text = _BOLD.sub("", text).lstrip(" \t:")
    if text.startswith(("* ", "_ ", "__ ")):  # The end of the label's own emphasis.
        text = text.partition(" ")[2]
    is_introduced = text.startswith(("\n", "```")) or text.partition("\n")[0].rstrip().endswith(":")
    if not is_introduced and (end := _END_OF_ANSWER.search(text, 1)):
        text = text[: end.start()]
    return text.strip().removesuffix(".")


def _unwrapped(text: str) -> str:
    """Remove what wraps a whole text: emphasis, quotes, a fence, or LaTeX's delimiters."""
    text = text.strip()
    for _ in range(MAX_WRAPPERS):
        if not (inner := _inside(text) or _inside(text.removesuffix("."))):
            break
        text = inner
    return text


def _inside(text: str) -> str:
    if whole := _FENCED_OR_LETTER.fullmatch(text):
        return (whole[1] or whole[2] or "").strip()
    for opening, closing in _WRAPPERS:
        if text.startswith(opening) and text.endswith(closing):
            inner = text[len(opening) : -len(closing)]
            if closing not in inner:  # In `"a" or "b"`, the quotes wrap only parts.
                return inner.strip()
    return ""
