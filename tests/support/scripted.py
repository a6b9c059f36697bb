"""An HTTP server that does exactly what a test says, including what no good server would."""

import asyncio
import inspect
import json
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from tests.support.agents import listening, url_of

DROP = object()  # Close the connection, in place of a response or of a stream's next event.


@dataclass
class Request:
    path: str
    headers: dict
    body: dict | None
    method: str = "POST"


@dataclass
class Response:
    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


class Stream:
    """Server-sent events. Each is JSON, raw bytes, DROP, or an asyncio.Event to wait for."""

    def __init__(self, *events):
        self.events = events


class ScriptedServer:
    """Answers by JSON-RPC method, or else by path. Each script's last reply repeats.

    A reply is a Response, a Stream, DROP, JSON, or a function from the Request to one of those.
    """

    def __init__(self):
        self.seen = defaultdict(list)
        self.connections = 0
        self._scripts = {}
        self._handlers = set()

    def on(self, key, *replies):
        self._scripts[key] = list(replies)

    async def __aenter__(self):
        listener = listening()
        self.url = url_of(listener)
        self._server = await asyncio.start_server(self._connected, sock=listener)
        return self

    async def __aexit__(self, *_):
        await self.stop()

    async def stop(self):
        self._server.close()
        for handler in self._handlers:
            handler.cancel()
        await asyncio.gather(*self._handlers)

    async def _connected(self, reader, writer):
        self.connections += 1
        self._handlers.add(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while await self._respond(await _read(reader), writer) is not DROP:
                await writer.drain()
        writer.close()

    async def _respond(self, request, writer):
        key = (request.body or {}).get("method") or request.path
        self.seen[key].append(request)
        script = self._scripts.get(key, [Response(status=404)])
        reply = script.pop(0) if len(script) > 1 else script[0]
        reply = reply(request) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        if reply is DROP:
            return DROP
        if isinstance(reply, Stream):
            return await _stream(reply.events, writer)
        response = reply if isinstance(reply, Response) else Response(reply)
        body = _bytes(response.body)
        headers = {"Content-Type": "application/json", "Content-Length": len(body)}
        writer.write(_head(response.status, headers | response.headers) + body)
        return None


@contextmanager
def scripted_in_thread():
    """A ScriptedServer for a test that blocks, or for several tests."""
    loop, server = asyncio.new_event_loop(), ScriptedServer()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
    try:
        yield server
    finally:
        asyncio.run_coroutine_threadsafe(server.stop(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _read(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
    body = await reader.readexactly(int(headers.get("content-length", 0)))
    method, path, _ = first.split()
    return Request(path, headers, json.loads(body) if body else None, method)


async def _stream(events, writer):
    writer.write(_head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}))
    for event in events:
        if event is DROP:
            return DROP
        if isinstance(event, asyncio.Event):
            await event.wait()
        else:
            data = event if isinstance(event, bytes) else b"data: %b\n\n" % _bytes(event)
            writer.write(b"%x\r\n%b\r\n" % (len(data), data))
            if len(data) > 2**14:  # An endless stream must wait for its reader.
                await writer.drain()
    writer.write(b"0\r\n\r\n")
    return None


def _head(status, headers):
    lines = [f"HTTP/1.1 {status} -", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode()


def _bytes(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()
