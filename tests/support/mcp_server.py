"""A server on the `mcp` package. As a script, it speaks over standard input and output."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

COMMAND = [sys.executable, __file__]


class Sum(BaseModel):
    total: int


def tools_server(wire=None):
    server, arrived = MCPServer("tools", log_level=None), []

    @server.tool(structured_output=False)
    def shout(words: str, times: int = 1) -> str:
        """Say it loudly."""
        return words.upper() * times

    @server.tool()
    def add(a: int, b: int) -> Sum:
        return Sum(total=a + b)

    @server.tool(name="site.open", structured_output=False)
    def open_site(config: str) -> str:
        return f"opened {config}"

    @server.tool()
    def draw() -> Image:
        return Image(data=b"picture", format="png")

    @server.tool()
    def refuse(why: str) -> str:
        raise ToolError(why)

    @server.tool(structured_output=False)
    def variable(name: str) -> str:
        return os.environ.get(name, "unset")

    @server.tool(structured_output=False)
    def pid() -> str:
        return str(os.getpid())

    @server.tool()
    def die() -> str:
        os._exit(1)

    @server.tool(structured_output=False)
    def flood() -> str:
        while True:
            os.write(wire, b"x" * 2**20)

    @server.tool(structured_output=False)
    async def meet(count: int) -> str:
        arrived.append(None)
        while len(arrived) < count:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return "met"

    @server.tool(structured_output=False)
    async def dig_in(file: str) -> str:
        """Stop listening to the input and to SIGTERM, with a child that does the same."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        child = subprocess.Popen(["sleep", "120"])  # noqa: ASYNC220
        Path(file).write_text(f"{os.getpid()} {child.pid}\n")  # noqa: ASYNC240
        time.sleep(120)  # noqa: ASYNC251

    return server


@contextmanager
def over_http(key=None):
    """Its URL. With a key, it refuses whoever lacks it."""
    from starlette.responses import Response

    from tests.support.servers import running

    inner = tools_server().streamable_http_app()

    async def app(scope, receive, send):
        given = dict(scope.get("headers", ())).get(b"authorization")
        is_denied = key and scope["type"] == "http" and given != f"Bearer {key}".encode()
        await (Response(status_code=401) if is_denied else inner)(scope, receive, send)

    with running(app) as caller:
        yield f"{caller.url}/mcp"


def result(**fields):
    return lambda request: {"jsonrpc": "2.0", "id": request.body["id"], "result": fields}


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


if __name__ == "__main__":
    tools_server(os.dup(1)).run()
