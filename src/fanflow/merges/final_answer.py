"""Finds the answer that a reply marks as its own.

A false agreement between two replies is worse than a missed one, so where the end of an answer is
in doubt, more of the text is taken. Every pattern here takes linear time.
"""

import json
import re
from contextlib import suppress

MAX_WRAPPERS = 6

RETRACTION = re.compile(
    r"(?:(?<=\n)|(?<=[.!?…]\ ))(?:but\ )?(?:wait|actually|correction)[,:.!…]++(?=\s*+\S)",
    re.IGNORECASE,
)
"""The words that take back what came before them. With nothing after, they may be an answer."""

_STRING = r'"(?:[^"\\]|\\.)*+"'
_FENCED = r"(?:[^`]|`(?!``))*+"
# After these words, "the answer is" supposes an answer. Before those, it describes one.
_SUPPOSING = r"\b(?:if|whether|hope|sure|when|unless)|(?:n['’]t|\bnot|\bmight)\ think"
_DESCRIBING = (
    r"not|simple|clear|obvious|straightforward|correct|incorrect|right|wrong"
    r"|based|above|below|as\ follows"
)
# The alternatives with no name are passed over, with any mark that they hold.
_MARK = re.compile(
    rf"""
    (?P<json>"(?:final[ _]?)?answer"\s{{0,9}}:\s*+)(?:{_STRING})?
    | "\w{{1,40}}+"\s{{0,9}}:\s{{0,9}}{_STRING}    # Another field, whose text marks nothing.
    | ^```(?!json|text|plain|markdown|latex|xml)\w{_FENCED}    # Nor does a program.
    | \w\(f?(?:"[^"\n]*+|'[^'\n]*+)    # Nor a call, as in print("Answer:", x).
    | (?P<boxed>\\boxed\s?\{{)
    | (?P<tag><answer>)
    | (?P<hashes>^\#{{4}}\ (?=[^\n]{{1,200}}+\Z))
    | (?P<retraction>{RETRACTION.pattern})
    | (?:{_SUPPOSING})\ (?:that\ )?the\ (?:\w{{1,9}}\ )?answer\ is
    | (?P<phrase>\b(?:the|my|final|correct)\ (?:(?:final|correct|best|right|closest)\ )?answer
        (?:\ to\ (?:the|this|your)\ (?:question|problem))?\ is\b(?!\ (?:{_DESCRIBING})\b))
    | (?P<label>(?:^[\#>*_ -]{{0,6}}(?<!\ \ )|\b(?:final|the|my|correct)\ |\b(?=(?-i:A)))
        answer[*_]{{0,3}}\ ?[:：]
        | ^[\#*]{{2,6}}\ ?(?:final\ )?answer\**$)
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE | re.DOTALL,
)
_BRACE = re.compile(r"[{}]")
_BARE_JSON_VALUE = re.compile(r"(?:[^,}\n]|,(?=\d))*")
# The end of an answer in prose. A full stop after an initial or a title, as in "St.", is none.
_END_OF_ANSWER = re.compile(
    r"""(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\b(?:Mrs|Gen|Sen|Rev))(?<!\b(?:Prof|Capt))(?<!\bvs)
    [.!。](?=[*_"”]{0,3}\s{1,9}[*_(]{0,3}[A-Z])
    | ,?\ because\ | </answer> | \n(?=\n|[*_]{0,2}[A-Z][a-z])""",
    re.VERBOSE,
)
_BOLD = re.compile(r"(?<!\w)\*\*|\*\*(?!\w)")
_NUMBERED_LIST = re.compile(r"1[.)] .*\s2[.)] ", re.DOTALL)
_LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*+)\}")
_LATEX = {r"\$": "$", r"\%": "%", "{,}": ",", r"\!": "", r"\,": " ", "\\ ": " "}
_WRAPPERS = [
    *(("***",) * 2, ("**",) * 2, ("*",) * 2, ("__",) * 2, ("_",) * 2, ("`",) * 2),
    *(('"', '"'), ("'", "'"), ("“", "”"), ("‘", "’"), ("«", "»"), ("「", "」")),
    *(("$$", "$$"), ("$", "$"), (r"\(", r"\)"), (r"\[", r"\]")),
]
_FENCED_OR_LETTER = re.compile(rf"```\w*+\n({_FENCED})```|\(([A-Za-z])\)")


def final_answer(text: str) -> str:
    """Return the answer that a reply marks as its own, or with no mark, the whole reply.

    A mark is a JSON `answer`, `\\boxed{…}`, "the answer is …", "Answer: …", `<answer>` or a last
    line `#### …`. The last mark counts, unless the reply then takes it back. Markdown emphasis and
    wrapping quotes are removed.
    """
    return marked_answer(text) or _unwrapped(text)


def marked_answer(text: str) -> str:
    """Return the answer after a reply's last mark, or "" if it has none."""
    text = text.replace("\r\n", "\n").strip()
    marks = [each for each in _MARK.finditer(text) if each.lastgroup]
    if not marks or marks[-1].lastgroup == "retraction":
        return ""
    kind = str(marks[-1].lastgroup)
    rest = text[marks[-1].end(kind) :]
    if kind == "json":
        return _unwrapped(_json_value(rest))
    if kind == "tag":
        return _unwrapped(re.split("(?i)</answer>", rest, maxsplit=1)[0])
    answer = _braced(rest) if kind == "boxed" else _prose(rest)
    if kind == "boxed" or "$" in rest:
        for latex, plain in _LATEX.items():
            answer = answer.replace(latex, plain)
    return _unwrapped(_LATEX_TEXT.sub(r"\1", answer))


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
    runs_on = is_introduced or _NUMBERED_LIST.match(text)
    if not runs_on and (end := _END_OF_ANSWER.search(text, 1)):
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
