"""Validating URLs, and keeping the secrets in them out of messages and files."""

import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import unquote, unquote_plus, urlsplit

WILDCARD_HOSTS = ("0.0.0.0", "::")

# A password may hold / or #.
_MAY_BE_LOGIN = re.compile(r"^(\w+://)?+(?:[^/]*|[^/:]*:.*)@")
_LOGIN = re.compile(
    r"""((?<!ssh)://)[^/]*@            # With ssh, a bare user name is part of the address.
      | (://)[^/:@\[]*:(?!\d+/)[^@]*@  # USER:PASSWORD@, but not HOST:PORT/.
    """,
    re.VERBOSE,
)
_KEY = re.compile(
    r"""[?&;\#][\w.-]*(key|token|auth|sig|code|session|ticket|hmac)([_-]?(id|value|v?\d+))?(\[\])?=
      | [?&;\#][\w.-]*(jwt|secret|passw|pwd|credential|bearer|signature|authoriz)[\w.-]*=
      | [?&;\#](sid|pat|sas|otp|pw|pass)=
      | [?&;\#=](eyJ|sk-|gh[pousr]_|AIza)[\w-]{8}  # Common key prefixes, under any name.
    """,
    re.VERBOSE | re.IGNORECASE,
)
_MISTYPED_ORIGIN = re.compile(r"(\w\w+:/++[^/]*|[\w-]+([.:][\w-]+)+|localhost)/")
_PLAIN_WORD = re.compile(r"[a-z]{1,12}")


def begins_as_url(text: str) -> bool:
    """Return whether `text` starts with http:// or https://."""
    return text.lower().startswith(("http://", "https://"))


def is_http_url(text: str, *, allow_spaces: bool = True) -> bool:
    """Return whether `text` is a valid http(s) URL.

    Spaces after the host are allowed by default, because a request escapes them. Pass
    `allow_spaces=False` for a URL that is published as written, such as on an agent card.
    """
    with suppress(ValueError):
        url = urlsplit(text)
        checked_part = url.netloc if allow_spaces else text
        is_valid = url.hostname and url.port != 0 and not re.search(r"\s", checked_part)
        return begins_as_url(text) and bool(is_valid)
    return False


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    with suppress(ValueError):
        return ip_address(host.removeprefix("::ffff:")).is_loopback
    return host == "localhost"


def display_address(address: str) -> str:
    """Return a URL's scheme, host and port, without the login, path and query that may hold a key.

    Other text, such as a registry id, is kept unless it looks like a mistyped URL.
    """
    if is_http_url(address):
        url = urlsplit(address)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    text = without_secrets(address)
    origin = _MISTYPED_ORIGIN.match(text)
    return f"{origin[0]}…" if origin else text


def secrets_in(address: str) -> list[str]:
    """Return the parts of a URL to mask if a server repeats them, both as written and decoded.

    A plain word in the path is left out, or `/weather` would mask "weather" in every message.
    """
    try:
        url = urlsplit(address)
    except ValueError:
        return [address]
    path = url.path.strip("/")
    parts = [each for each in (path, *re.split("[/:;=]", path)) if not _PLAIN_WORD.fullmatch(each)]
    parts += [pair.split("=", 1)[-1] for pair in url.query.split("&")]
    parts += [url.username or "", url.password or ""]
    return [form for part in parts if part for form in (part, unquote(part), unquote_plus(part))]


def without_secrets(address: str, *, still_usable: bool = False) -> str:
    """Return `address` without its login, query and fragment.

    With `still_usable`, the parts of the query and fragment that do not look secret are kept.
    Stored ids are derived from the result, so it cannot change. For messages, use
    `display_address`.
    """
    if not still_usable:
        return re.split(r"[?#]", _MAY_BE_LOGIN.sub(r"\1", address))[0]
    base, *rest = re.split(r"(?=[?;#])", _LOGIN.sub(r"\1\2", address))
    return base + "".join(part for part in rest if not _KEY.search(unquote(part)))


def holds_secret(text: str) -> bool:
    """Return whether `text` is a URL with a login, or with a parameter that looks like a key."""
    return "://" in text and without_secrets(text, still_usable=True) != text
