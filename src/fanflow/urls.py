"""Checking a URL, and keeping its secrets out of messages and files."""

import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

WILDCARDS = ("0.0.0.0", "::")

# A password may hold / or #.
_MAY_BE_LOGIN = re.compile(r"^(\w+://)?+(?:[^/]*|[^/:]*:.*)@")
_LOGIN = re.compile(
    r"""((?<!ssh)://)[^/]*@            # With ssh, a user's name alone is part of the address.
      | (://)[^/:@\[]*:(?!\d+/)[^@]*@  # Not a port.
    """,
    re.VERBOSE,
)
_KEY = re.compile(
    r"""[?&;\#][\w.-]*(key|token|auth|sig|code|session|ticket|hmac)([_-]?(id|value|v?\d+))?(\[\])?=
      | [?&;\#][\w.-]*(jwt|secret|passw|pwd|credential|bearer|signature|authoriz)[\w.-]*=
      | [?&;\#](sid|pat|sas|otp|pw|pass)=
      | [?&;\#=](eyJ|sk-|gh[pousr]_|AIza)[\w-]{8}  # What one looks like, by any name.
    """,
    re.VERBOSE | re.IGNORECASE,
)


def begins_as_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def is_http_url(text: str, *, allow_spaces: bool = True) -> bool:
    """A space after the host is escaped in a request, and would not be on a card."""
    with suppress(ValueError):
        url = urlsplit(text)
        unspaced = url.netloc if allow_spaces else text
        is_whole = url.hostname and url.port != 0 and not re.search(r"\s", unspaced)
        return begins_as_url(text) and bool(is_whole)
    return False


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.removeprefix("::ffff:")).is_loopback
    return host == "localhost"


def without_secrets(address: str, *, still_usable: bool = False) -> str:
    """Without its login and its query. To be `still_usable`, it keeps what is plainly no secret."""
    if not still_usable:
        return re.split(r"[?#]", _MAY_BE_LOGIN.sub(r"\1", address))[0]
    base, *rest = re.split(r"(?=[?;#])", _LOGIN.sub(r"\1\2", address))
    return base + "".join(part for part in rest if not _KEY.search(unquote(part)))


def holds_secret(text: str) -> bool:
    return "://" in text and without_secrets(text, still_usable=True) != text
