"""The one rule for when two answers are equal, which votes and `flow eval` share."""

import json
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from typing import Any

MAX_DIGITS = 15  # A longer run of digits is an id, and stays text.

# Models and spreadsheets write characters that look like these.
_LOOKALIKES = str.maketrans("\xa0\u202f−", "  -")

_AMOUNT = re.compile(
    r"""(?P<sign>[-+]?)(?P<currency>[$€£¥₩₹]?)\ ?(?P<inner_sign>-?)
    (?:(?P<grouped>[1-9]\d{0,2}(?:,\d{3})+)|(?P<whole>0|[1-9]\d*)|(?=\.\d))
    (?:(?(grouped)\.|[.,])(?P<fraction>\d+))?
    (?P<exponent>e[-+]\d{1,3}|(?(fraction)e\d{1,3}))?
    (?P<unit>\ ?[%$€£]|\ [^\W\d][^\d]*)?""",
    re.VERBOSE | re.ASCII,
)
_MAX_AMOUNT_LENGTH = 80


def comparable(value: object) -> str:
    """Return a text that is the same for all the ways to write one answer.

    Case, outer space and a closing full stop do not count. Numbers go by value, and so does JSON,
    whether it is given as a value or as text.
    """
    if not isinstance(value, str):
        return json.dumps(_comparable_json(value), sort_keys=True, ensure_ascii=False).strip('"')
    text = plain_text(value)
    if text.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return comparable(json.loads(text))
    return _amount(text) or text


def plain_text(text: str) -> str:
    """Return a text without case, outer space or a closing full stop."""
    text = unicodedata.normalize("NFC", text.casefold()).translate(_LOOKALIKES).strip()
    return text[:-1].rstrip() if text.endswith((".", "。")) else text


def is_number(text: str) -> bool:
    """Return whether a text from `comparable` is a number with no unit."""
    return bool(re.fullmatch(r"-?\d+(\.\d+)?", text))


def _comparable_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {plain_text(str(key)): _comparable_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_comparable_json, value)]
    if value is None or isinstance(value, bool):
        return value
    text = plain_text(str(value))
    return _amount(text) or text


def _amount(text: str) -> str | None:
    """Return a number, with its unit if it has one, in one spelling. Return None for other text.

    A dollar sign is dropped. Any other currency or unit stays, so that €5 differs from £5.
    """
    if not (len(text) <= _MAX_AMOUNT_LENGTH and (parts := _AMOUNT.fullmatch(text))):
        return None
    whole = (parts["grouped"] or parts["whole"] or "0").replace(",", "")
    if len(whole) > MAX_DIGITS:
        return None
    fraction, exponent = parts["fraction"] or "0", parts["exponent"] or ""
    digits = format(Decimal(f"{whole}.{fraction}{exponent}"), "f")
    digits = digits.rstrip("0").removesuffix(".") if "." in digits else digits
    sign = "-" if "-" in (parts["sign"], parts["inner_sign"]) and digits != "0" else ""
    currency, unit = parts["currency"], parts["unit"] or ""
    if unit.strip() in ("$", "€", "£") and not currency:
        currency, unit = unit.strip(), ""
    return f"{sign}{currency.strip('$')}{digits}{'%' if unit == ' %' else unit}"
