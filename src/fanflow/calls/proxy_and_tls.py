"""The proxy and certificate variables that HTTP clients read, and the errors that they cause."""

import os
import ssl
from collections.abc import Iterator
from functools import cache
from urllib.request import getproxies

import httpx

from fanflow.calls.retry import HttpFailure
from fanflow.errors import AgentError

_PROXY_SCHEMES = ("all", "http", "https")


@cache  # Reading the certificates takes 20 ms.
def ssl_context() -> ssl.SSLContext:
    """Return a TLS context that trusts the system's certificate authorities and certifi's.

    The system's are found in the same way as in OpenAI's and Anthropic's packages.
    """
    import certifi
    import httpx2

    context = httpx2.create_ssl_context()
    if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
        context.load_verify_locations(certifi.where())  # A slim image may have none of its own.
    return context


def environment_error(name: str, error: Exception) -> AgentError | None:
    """Return an error that names the proxy or certificate variable that caused `error`, or None."""
    # Types are compared by name, because the providers do not all use the same HTTP library.
    kinds = {kind.__name__ for cause in causes_of(error) for kind in type(cause).__mro__}
    for kind, problem, hint in _invalid_variables():
        if kind.__name__ in kinds:
            return AgentError(f"{name} cannot be called: {problem}", hint=hint)
    return None


def connection_error(name: str, error: BaseException, hint: str) -> HttpFailure:
    """Return the error for a failed connection. `hint` is used unless TLS was the cause."""
    problem = f"{name} is unreachable"
    for cause in causes_of(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            problem = f"the certificate of {name} is not trusted: {cause.verify_message}"
            hint = "correct the certificate, or set SSL_CERT_FILE to that of its authority"
        elif isinstance(cause, ssl.SSLError) and cause.reason == "WRONG_VERSION_NUMBER":
            problem, hint = f"{name} does not speak TLS", "begin its address with http://"
    return HttpFailure(problem, hint=hint, connected=False)


def proxy_variables() -> list[str]:
    """Return the names of the proxy variables that are set."""
    return [f"{scheme.upper()}_PROXY" for scheme in _PROXY_SCHEMES if scheme in getproxies()]


def proxy_hint() -> str:
    """Return a suffix for a hint, naming the proxy variables that are set.

    A proxy that is down cannot be told from a server that is down.
    """
    names = proxy_variables()
    return f"; check {' and '.join(names)} too, or add its host to NO_PROXY" if names else ""


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception, and then each exception in its chain of causes."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _invalid_variables() -> Iterator[tuple[type[Exception], str, str]]:
    """Yield the exception type, problem and hint for each variable that a client would reject."""
    try:
        context = httpx.create_ssl_context()
    except OSError as error:
        problem = f"SSL_CERT_FILE names {os.environ.get('SSL_CERT_FILE')}, which cannot be read"
        yield type(error), problem, f"correct it, or unset it ({error.strerror})"
        return
    proxies = getproxies()
    for scheme in filter(proxies.get, _PROXY_SCHEMES):
        variable, address = f"{scheme.upper()}_PROXY", proxies[scheme]
        try:
            httpx.AsyncHTTPTransport(
                context, proxy=address if "://" in address else f"http://{address}"
            )
        except ImportError:
            yield (
                ImportError,
                f"{variable} names a SOCKS proxy",
                "run `uv add socksio`, or unset it",
            )
        except (httpx.InvalidURL, ValueError) as error:
            hint = "begin it with http:// or socks5://, or unset it"
            yield type(error), f"{variable} is not a valid proxy URL", hint
    try:
        httpx.AsyncClient(verify=context)
    except (ImportError, ValueError):
        pass  # These come from a proxy variable, which was reported above.
    except httpx.InvalidURL:
        hint = "write an IPv6 address without brackets, as in ::1, and leave IPv6 ranges out"
        yield httpx.InvalidURL, "NO_PROXY has an entry that cannot be read", hint
