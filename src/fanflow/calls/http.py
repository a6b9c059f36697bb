"""HTTP requests to other servers: their credentials, and the translation of errors."""

import re
from base64 import b64encode
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote_plus

import httpx
from a2a.utils.errors import A2AError, InvalidParamsError
from opentelemetry import propagate

from fanflow.call_chain import chain_headers
from fanflow.calls.connections import borrowed_client
from fanflow.calls.proxy_and_tls import connection_error, proxy_hint
from fanflow.calls.retry import HttpFailure
from fanflow.calls.sanitize import error_message_in, quote_reason
from fanflow.calls.size_limit import SizeLimitedStream
from fanflow.errors import AgentError, FlowError
from fanflow.log import hiding_logged_urls
from fanflow.urls import is_http_url, secrets_in

_NO_CONNECTION = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)
# How web frameworks and gateways report an unknown route. The status is not enough, because an
# agent also answers 404 for an unknown task, context or model.
_NO_ROUTE = re.compile(
    r"\W*(\d+\W+)?((page|route|resource|path|url|method) (\S+ )?)?"
    r"not (found|allowed|implemented)\W*"
    r"|\W*(cannot post|no route|unsupported method|missing authentication token).*",
    re.IGNORECASE,
)


def http_url(address: str) -> httpx.URL | None:
    """Parse an http(s) URL, or return None if it is not valid."""
    with suppress(httpx.InvalidURL, ValueError):
        return httpx.URL(address) if is_http_url(address) else None
    return None


def origin_of(url: httpx.URL) -> str:
    """Return a URL's scheme, host and port."""
    return f"{url.scheme}://{url.netloc.decode()}"


def json_of(response: httpx.Response) -> object:
    """Return a response's parsed JSON body, or None if it is not JSON."""
    with suppress(ValueError, RecursionError):
        return response.json()
    return None


@dataclass(frozen=True)
class Server:
    """An HTTP server, with the credentials that are sent to its origin and to no other.

    `address_hint` and `access_hint` tell the user how to fix a wrong address or a rejected key.
    """

    name: str
    """How error messages refer to the server, such as `the agent http://…`."""
    url: httpx.URL = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    address_hint: str
    access_hint: str
    transport: httpx.AsyncBaseTransport | None = None
    params: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Secret query parameters. Like `headers`, they are sent only to the server's origin."""
    addresses: Sequence[str] = field(default=(), repr=False)
    """All the server's known URLs, as written. Any of them may hold a key that must be masked."""

    def __post_init__(self) -> None:
        for key, value in self.headers.items():
            if not (re.fullmatch(r"[!-9;-~]+", key) and re.fullmatch(r"[\t -~]*", value)):
                problem = f"a header for {self.name} has a character that HTTP does not allow"
                raise AgentError(problem, hint=self.access_hint)

    @classmethod
    def at(
        cls,
        address: str,
        *,
        name: str,
        headers: Mapping[str, str],
        address_hint: str,
        access_hint: str,
    ) -> "Server":
        """Create a Server from a user's address, moving any login in the address into a header."""
        url = http_url(address)
        if url is None:
            raise AgentError(f"{name} has no valid address", hint=address_hint)
        if url.userinfo:
            login = b64encode(f"{url.username}:{url.password}".encode()).decode()
            headers = {"Authorization": f"Basic {login}", **headers}
        if unset := [key for key, value in headers.items() if not isinstance(value, str)]:
            raise AgentError(f"the header {unset[0]} for {name} is not text", hint=access_hint)
        headers = {key: value.strip() for key, value in headers.items()}
        url = url.copy_with(userinfo=b"")
        return cls(name, url, headers, address_hint, access_hint, addresses=[address])

    @cached_property
    def origin(self) -> str:
        return origin_of(self.url)

    @cached_property
    def secrets(self) -> list[str]:
        """The values to mask if the server repeats them."""
        in_query = [*self.params.values(), *map(quote_plus, self.params.values())]
        cookie = self.headers.get("Cookie", "").partition("=")[2]
        return [*self.headers.values(), cookie, *in_query, *self.url_secrets]

    @property
    def url_secrets(self) -> list[str]:
        return [part for url in (str(self.url), *self.addresses) for part in secrets_in(url)]

    @asynccontextmanager
    async def client(self) -> AsyncIterator[httpx.AsyncClient]:
        """Yield a client that sends the credentials, and raises HttpFailure on an error status."""
        async with (
            httpx.AsyncClient(transport=self.transport)
            if self.transport
            else borrowed_client(self.origin, self.name)
        ) as client:
            client.cookies.clear()
            client.headers["A2A-Version"] = "1.0"
            client.event_hooks = {
                "request": [self._prepare_request],
                "response": [self._check_response],
            }
            with hiding_logged_urls():
                yield client

    async def get(self, url: httpx.URL | str) -> httpx.Response:
        with self.translating_errors():
            async with self.client() as client:
                return await client.get(url, headers={"Accept": "application/json"})

    def quote_reason(self, text: str) -> str:
        """Quote the server's text for an error message, masking any credentials in it."""
        return quote_reason(text, self.secrets)

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Convert the exceptions of httpx and the A2A SDK to AgentError, with secrets masked."""
        try:
            yield
        except FlowError:
            raise
        except Exception as error:  # The SDK raises many types for a reply that it cannot parse.
            # A traceback would print the cause unmasked. Callers test for this one type of cause,
            # so it is kept, without its text.
            cause = InvalidParamsError() if isinstance(error, InvalidParamsError) else None
            raise self._to_agent_error(error) from cause

    def _to_agent_error(self, error: BaseException) -> AgentError:
        if isinstance(error, A2AError):
            if not error.__cause__:
                return AgentError(f"{self.name} reported an error{self.quote_reason(str(error))}")
            error = error.__cause__
        if isinstance(error, httpx.HTTPStatusError):  # A redirect with no target.
            return AgentError(f"{self.name} answered HTTP {error.response.status_code}")
        detail = f"{type(error).__name__}{self.quote_reason(str(error))}"
        if isinstance(error, _NO_CONNECTION):
            hint = f"{self.address_hint}{proxy_hint()}"
            hint += f" ({origin_of(error.request.url)} gave {detail})"
            return connection_error(self.name, error, hint)
        if isinstance(error, httpx.TransportError):
            return HttpFailure(f"the connection to {self.name} broke", hint=detail)
        return AgentError(f"{self.name} sent a reply that is not valid", hint=detail)

    async def _prepare_request(self, request: httpx.Request) -> None:
        propagate.inject(request.headers)
        request.headers.update(chain_headers())
        if (self.headers or self.params) and origin_of(request.url) == self.origin:
            request.headers.update(self.headers)
            if self.params:
                request.url = request.url.copy_merge_params(self.params)
        else:
            for key in self.headers:  # httpx copies headers onto a redirected request.
                request.headers.pop(key, None)

    async def _check_response(self, response: httpx.Response) -> None:
        response.stream = SizeLimitedStream(response, self.name)
        is_post = response.request.method == "POST"
        if response.is_error or (is_post and response.is_success and _is_web_page(response)):
            await response.aread()
            # Some servers label their JSON as HTML.
            if response.is_error or json_of(response) is None:
                raise self._response_error(response)

    def _response_error(self, response: httpx.Response) -> HttpFailure:
        status, origin = response.status_code, origin_of(response.url)
        is_plain = response.headers.get("Content-Type", "").startswith("text/plain")
        body = json_of(response)
        message = error_message_in(response.text if body is None and is_plain else body).strip()
        # After a redirect, the response's URL may hold secrets of its own.
        reason = quote_reason(message, [*self.secrets, *secrets_in(str(response.url))])
        problem = f"answered HTTP {status}" if response.is_error else "sent a web page, not a reply"
        is_rpc = isinstance(body, dict) and "jsonrpc" in body
        is_no_route = bool(_NO_ROUTE.fullmatch(message)) if message else status != 403
        is_wrong_address = (status in (403, 404, 405, 501) and is_no_route and not is_rpc) or (
            status in (200, 400, 403) and _is_web_page(response)
        )
        hint = self.address_hint if is_wrong_address or status in (404, 405) else None
        if status in (401, 403):
            problem, hint = f"denied access (HTTP {status})", self.access_hint
            if self.headers and origin != self.origin:
                hint = f"it redirected to {origin}, which gets no headers; use that address"
        return HttpFailure(
            f"{self.name} {problem}{reason}",
            hint=hint,
            status=status,
            retry_after=response.headers.get("Retry-After", ""),
            body=response.text,
            is_wrong_address=is_wrong_address,
        )


def _is_web_page(response: httpx.Response) -> bool:
    return bool(re.search("html|xml", response.headers.get("Content-Type", "")))
