"""Keeping secrets and slips out of the URLs that a project commits."""

import re

_LOGIN = re.compile(
    r"""(?<!ssh)://[^/]*@              # With ssh, a user's name alone is part of the address.
      | ://[^/:@\[]*:(?!\d+/)[^@]*@    # A password, which may hold a slash; not a port.
    """,
    re.VERBOSE,
)
_KEY_IN_QUERY = re.compile(r"[?&][\w.-]*(key|token|secret|password|auth|sig|signature|code)=", re.I)


def is_broken_url(reference: str) -> bool:
    """Whether it was surely meant as a URL, and not as a registry id, yet cannot be called."""
    is_meant = re.search(r"://|^https?:/|^(localhost|\d+(\.\d+){3}):\d", reference, re.I)
    return bool(is_meant) and not re.match(r"https?://[^/\s]", reference, re.I)


def holds_secret(url: str) -> bool:
    return "://" in url and bool(_LOGIN.search(url) or _KEY_IN_QUERY.search(url))


def without_secrets(url: str) -> str:
    url = _LOGIN.sub("://", url)
    return re.sub(r"\?[^#]*", "", url) if _KEY_IN_QUERY.search(url) else url
