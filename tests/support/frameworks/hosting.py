"""Each agent here runs in an environment of its own, as `python -m MODULE MODEL_URL SOCKET`."""

import socket
import sys

import uvicorn

MODEL_URL = sys.argv[1]
LISTENER = socket.socket(fileno=int(sys.argv[2]))
PORT = LISTENER.getsockname()[1]


def host(app):
    uvicorn.Server(uvicorn.Config(app, log_level="critical", ws="none")).run([LISTENER])
