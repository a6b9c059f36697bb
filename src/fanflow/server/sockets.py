"""Listening on a port. This imports none of the runtime."""

import socket

from fanflow.errors import FlowError


def bind_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise FlowError(
            f"cannot listen on {host}, port {port}: {str(error).partition(' (while')[0]}",
            code="CANNOT_LISTEN",
            hint="choose another with --host and --port, or FLOW_HOST and FLOW_PORT",
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply waits 40 ms.
    return listener
