"""The routes of OpenAI's API. Each chat request is a stored run, in a conversation of its own."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field
from hashlib import sha256

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from fanflow.calls.retry import RETRY_COUNT
from fanflow.engine.flow_graph import schema_of
from fanflow.runs.admission import RetryKey
from fanflow.runs.run import LOCAL, TRACE_KEYS, Message, Run
from fanflow.runs.service import Service
from fanflow.server.guard import Guard, GuardedEndpoint, Refusal
from fanflow.server.openai.completions import Completions, Json, usage_of_run
from fanflow.server.openai.errors import bad_request, error_body, error_response, refusal_for
from fanflow.server.openai.requests import ChatRequest

PING_SECONDS = 15.0
SERVED = "a flow serves POST /v1/chat/completions and GET /v1/models"
# Where a client goes that uses another of OpenAI's APIs, or whose base URL lacks /v1.
NOT_SERVED = (
    "/v1/responses{rest:path}",
    "/v1/completions",
    "/v1/embeddings",
    "/chat/completions",
    "/responses",
    "/models",
)
STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


def openai_routes(service: Service, name: str, guard: Guard) -> list[Route]:
    """Return the routes that serve a flow as a model called `name`."""

    def route(path: str, endpoint: GuardedEndpoint, *methods: str) -> Route:
        return Route(path, guard.protect(endpoint, refuse=error_response), methods=methods)

    model = _Model(service, name)
    return [
        route("/v1/chat/completions", model.complete, "POST"),
        route("/v1/models", model.list, "GET"),
        route("/v1/models/{name:path}", model.retrieve, "GET"),
        *(route(path, _not_served, "GET", "POST") for path in NOT_SERVED),
    ]


@dataclass(frozen=True)
class _Model:
    service: Service
    name: str
    created: int = field(default_factory=lambda: int(time.time()))

    async def list(self, request: Request, caller: str, body: bytes) -> Response:
        return _json_response({"object": "list", "data": [self._described(self.name)]})

    async def retrieve(self, request: Request, caller: str, body: bytes) -> Response:
        return _json_response(self._described(request.path_params["name"]))

    async def complete(self, request: Request, caller: str, body: bytes) -> Response:
        try:
            chat = ChatRequest.parse(body)
            streams_usage = bool(chat.stream_options and chat.stream_options.include_usage)
            replies = Completions(chat.model or self.name, chat.answer_validator(), streams_usage)
            run = await self._start(caller, chat.run_message(), request.headers, body)
        except Exception as error:
            raise refusal_for(error) from None
        if chat.stream:
            events = self._events(run, replies)
            response: Response = StreamingResponse(events, 200, STREAM_HEADERS, "text/event-stream")
        else:
            response = await self._whole(run, replies)
        response.headers["x-request-id"] = run.id
        return response

    def _described(self, name: str) -> Json:
        return {"id": name, "object": "model", "created": self.created, "owned_by": "fanflow"}

    async def _start(self, caller: str, message: Message, headers: Headers, body: bytes) -> Run:
        keys = schema_of(self.service.graph).channels
        if "messages" not in keys:
            raise bad_request("this flow takes data and no text, so call it over A2A or MCP")
        if message.files and "metadata" not in keys:
            raise bad_request("this flow takes no images or files", "messages")
        trace = {name: headers[name] for name in TRACE_KEYS if name in headers}
        return await self.service.start(
            caller,
            message,
            key=_retry_key(headers, body),
            trace=trace,
            stores_events=caller == LOCAL,  # Only the page of `flow dev` shows a chat's events.
        )

    async def _whole(self, run: Run, replies: Completions) -> Response:
        try:
            run = await self._ended(run)
            return _json_response(replies.whole(run))
        except Exception as error:
            return error_response(refusal_for(error), usage_of_run(run))

    async def _events(self, run: Run, replies: Completions) -> AsyncIterator[str]:
        yield _event(replies.first_chunk(run))
        ended = asyncio.create_task(self._ended(run))
        try:
            while not (await asyncio.wait([ended], timeout=PING_SECONDS))[0]:
                yield ": ping\n\n"
            run = ended.result()
            ending = "".join(map(_event, replies.last_chunks(run))) + "data: [DONE]\n\n"
        except Exception as error:  # A stream that only closed would be taken for a success.
            ending = _event(error_body(refusal_for(error), usage_of_run(run)))
        finally:
            ended.cancel()  # The run itself goes on, for a retry to join.
        yield ending

    async def _ended(self, run: Run) -> Run:
        async with aclosing(self.service.follow(run, events=False)) as updates:
            async for update in updates:
                run = update if isinstance(update, Run) else run
        return run


def _retry_key(headers: Headers, body: bytes) -> RetryKey:
    """Return a request's key. A retry has the same body, and a header that marks it."""
    given = headers.get("idempotency-key", "")
    may_be_retry = bool(given) or headers.get(RETRY_COUNT, "0") != "0"
    return RetryKey(f"{sha256(body).hexdigest()}/{given}", may_be_retry)


async def _not_served(request: Request, caller: str, body: bytes) -> Response:
    step = "use the client's Chat Completions API, with a base URL that ends in /v1"
    raise Refusal(404, f"{request.url.path} is not served: {SERVED}; {step}")


def _json_response(content: Json) -> Response:
    return Response(json.dumps(content), media_type="application/json")


def _event(content: Json) -> str:
    return f"data: {json.dumps(content)}\n\n"
