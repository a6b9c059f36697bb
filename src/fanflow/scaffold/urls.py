"""Keeping secrets out of the URLs that a project commits."""

import re

# With ssh the user's name is part of the address, and no secret.
_LOGIN = re.compile(r"(?<!ssh)://(?:[^/]*|[^/:]*:(?!\d+/)[^?]*)@|ssh://[^/:]*:[^/]*@")
_KEY_IN_QUERY = re.compile(r"[?&][\w.-]*(key|token|secret|password|auth|sig|signature|code)=", re.I)


def holds_secret(url: str) -> bool:
    return "://" in url and bool(_LOGIN.search(url) or _KEY_IN_QUERY.search(url))


def without_secrets(url: str) -> str:
    url = _LOGIN.sub(lambda login: login[0].partition("//")[0] + "//", url)
    return re.sub(r"\?[^#]*", "", url) if _KEY_IN_QUERY.search(url) else url
