"""Keeping secrets out of the URLs that a project commits."""

import re

_LOGIN = re.compile(
    r"""(?<!ssh)://[^/]*@              # With ssh, a user's name alone is part of the address.
      | ://[^/:@\[]*:(?!\d+/)[^@]*@    # A password, which may hold a slash; not a port.
    """,
    re.VERBOSE,
)
_KEY_IN_QUERY = re.compile(r"[?&][\w.-]*(key|token|secret|password|auth|sig|signature|code)=", re.I)


def holds_secret(url: str) -> bool:
    return "://" in url and bool(_LOGIN.search(url) or _KEY_IN_QUERY.search(url))


def without_secrets(url: str) -> str:
    url = _LOGIN.sub("://", url)
    return re.sub(r"\?[^#]*", "", url) if _KEY_IN_QUERY.search(url) else url
