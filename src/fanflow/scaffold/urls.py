"""Keeping secrets and slips out of the URLs that a project commits."""

import re
from urllib.parse import unquote

_LOGIN = re.compile(
    r"""(?<!ssh)://[^/]*@              # With ssh, a user's name alone is part of the address.
      | ://[^/:@\[]*:(?!\d+/)[^@]*@    # A password, which may hold a slash; not a port.
    """,
    re.VERBOSE,
)
_KEY_IN_QUERY = re.compile(
    r"""[?&;\#][\w.-]*(key|token|auth|sig|code|pass|session|ticket|hmac)([_-]?(id|value))?=
      | [?&;\#][\w.-]*(jwt|secret|passw|pwd|credential|bearer|signature|authoriz)[\w.-]*=
      | [?&;\#](sid|pat|sas|otp|pw)=
      | [?&;\#=](eyJ[\w-]{8}|sk-[\w-]{8}|gh[pousr]_\w{8})   # What one looks like, by any name.
    """,
    re.VERBOSE | re.IGNORECASE,
)


def is_broken_url(reference: str) -> bool:
    """Whether it was surely meant as a URL, and not as a registry id, yet cannot be called."""
    is_meant = re.search(r"://|^https?:/|^(localhost|\d+(\.\d+){3}):\d", reference, re.I)
    return bool(is_meant) and not re.match(r"https?://[^/\s]", reference, re.I)


def holds_secret(url: str) -> bool:
    return "://" in url and bool(_LOGIN.search(url) or _KEY_IN_QUERY.search(unquote(url)))


def without_secrets(url: str) -> str:
    url = _LOGIN.sub("://", url)
    return re.sub(r"[?;#][^#]*", _unless_secret, url)


def _unless_secret(part: re.Match[str]) -> str:
    return "" if _KEY_IN_QUERY.search(unquote(part[0])) else part[0]
