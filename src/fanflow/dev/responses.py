"""The JSON with which the page is answered."""

import json

from starlette.responses import Response


class Json(Response):
    """In ASCII, as an agent's text may hold half a surrogate pair, which UTF-8 cannot."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return json.dumps(content).encode()


def error_reply(status: int, message: str) -> Response:
    return Json({"error": {"code": status, "message": message}}, status)
