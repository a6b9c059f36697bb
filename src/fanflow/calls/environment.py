"""The proxy and certificate variables, which every HTTP client reads as it is made."""

import os
import ssl
from collections.abc import Iterator
from functools import cache
from urllib.request import getproxies

import httpx

from fanflow.calls.retry import HttpFailure
from fanflow.errors import AgentError

_PROXIES = ("all", "http", "https")


@cache  # Reading the certificates takes 20 ms.
def ssl_context() -> ssl.SSLContext:
    """The system's authorities, as OpenAI's and Anthropic's packages find them, and certifi's."""
    import certifi
    import httpx2

    context = httpx2.create_ssl_context()
    if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
        context.load_verify_locations(certifi.where())  # A slim image may have none of its own.
    return context


def environment_fault(name: str, error: Exception) -> AgentError | None:
    """If one of these variables stops a client from being made with just such an error."""
    # By name, because the providers do not all use the same HTTP library.
    kinds = {kind.__name__ for cause in causes_of(error) for kind in type(cause).__mro__}
    for kind, fault, hint in _faults():
        if kind.__name__ in kinds:
            return AgentError(f"{name} cannot be called: {fault}", hint=hint)
    return None


def connection_fault(name: str, error: BaseException, hint: str) -> HttpFailure:
    """Why there was no connection. `hint` is for a server that is down."""
    problem = f"{name} is unreachable"
    for cause in causes_of(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            problem = f"the certificate of {name} is not trusted: {cause.verify_message}"
            hint = "correct the certificate, or set SSL_CERT_FILE to its authority's"
        elif isinstance(cause, ssl.SSLError) and cause.reason == "WRONG_VERSION_NUMBER":
            problem, hint = f"{name} does not speak TLS", "begin its address with http://"
    return HttpFailure(problem, hint=hint, connected=False)


def proxy_advice() -> str:
    """To follow a hint. From here, a proxy that is down looks just like a server that is."""
    names = [f"{scheme.upper()}_PROXY" for scheme in _PROXIES if scheme in getproxies()]
    return f"; check {' and '.join(names)} too, or add its host to NO_PROXY" if names else ""


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _faults() -> Iterator[tuple[type[Exception], str, str]]:
    try:
        context = httpx.create_ssl_context()
    except OSError as error:
        fault = f"SSL_CERT_FILE names {os.environ.get('SSL_CERT_FILE')}, which cannot be read"
        yield type(error), fault, f"correct it, or unset it ({error.strerror})"
        return
    proxies = getproxies()
    for scheme in filter(proxies.get, _PROXIES):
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
            yield type(error), f"{variable} is no proxy's URL", hint
    try:
        httpx.AsyncClient(verify=context)
    except (ImportError, ValueError):
        pass  # Named above.
    except httpx.InvalidURL:
        hint = "write an IPv6 address bare, as in ::1, and leave IPv6 ranges out"
        yield httpx.InvalidURL, "NO_PROXY has an entry that cannot be read", hint
