"""An A2A 1.0 client that shows the JSON as it is on the wire."""

import json
import ssl
import uuid
from contextlib import contextmanager

import httpx

from tests.support.flows import until

_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading them is slow.


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(f"{error['code']} {error['message']}")


class Caller:
    def __init__(self, url, key=None):
        self.url = url
        headers = {"A2A-Version": "1.0", **({"Authorization": f"Bearer {key}"} if key else {})}
        self.http = httpx.Client(
            base_url=url,
            headers=headers,
            timeout=120,
            verify=_NO_CERTIFICATES,
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    def post(self, method, params):
        return self.http.post("/", json=rpc(method, params))

    def call(self, method, **params):
        return result_of(self.post(method, params).json())

    def send(self, text, **ids):
        return self.call("SendMessage", message=message(text, **ids))["task"]

    def start(self, text, **ids):
        at_once = {"returnImmediately": True}
        return self.call("SendMessage", message=message(text, **ids), configuration=at_once)["task"]

    def get(self, task):
        return self.call("GetTask", id=task["id"])

    def cancel(self, task):
        return self.call("CancelTask", id=task["id"])

    def settled(self, task):
        until(lambda: state_of(self.get(task)) not in ("submitted", "working"))
        return self.get(task)

    def stream(self, text, **ids):
        return self._events("SendStreamingMessage", {"message": message(text, **ids)})

    def subscribe(self, task):
        return self._events("SubscribeToTask", {"id": task["id"]})

    @contextmanager
    def _events(self, method, params):
        with self.http.stream("POST", "/", json=rpc(method, params)) as response:
            if "event-stream" not in response.headers["content-type"]:
                result_of(json.loads(response.read()))
            lines = (line for line in response.iter_lines() if line.startswith("data:"))
            yield (result_of(json.loads(line.removeprefix("data:"))) for line in lines)


def rpc(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def send_in_every_way(http, text="hi", data=None):
    """The replies to one message in both A2A versions and both bindings, sent and streamed."""

    def parts(text_part, data_part):
        return [text_part] if data is None else [text_part, data_part]

    current = message(parts({"text": text}, {"data": data}))
    older = parts({"kind": "text", "text": text}, {"kind": "data", "data": data})
    older_rpc = {"messageId": "m", "role": "user", "parts": older}
    content = parts({"text": text}, {"data": {"data": data}})
    older_rest = {"messageId": "m", "role": "ROLE_USER", "content": content}
    ways = [
        ("/", "1.0", rpc("SendMessage", {"message": current})),
        ("/", "1.0", rpc("SendStreamingMessage", {"message": current})),
        ("/", "0.3", rpc("message/send", {"message": older_rpc})),
        ("/", "0.3", rpc("message/stream", {"message": older_rpc})),
        ("/message:send", "1.0", {"message": current}),
        ("/message:stream", "1.0", {"message": current}),
        ("/v1/message:send", "0.3", {"message": older_rest}),
        ("/v1/message:stream", "0.3", {"message": older_rest}),
    ]
    return [
        http.post(path, json=body, headers={"A2A-Version": version}) for path, version, body in ways
    ]


def result_of(reply):
    if "error" in reply:
        raise RpcError(reply["error"])
    return reply["result"]


def message(text, *, task=None, context=None):
    """`text` may be a list of parts."""
    parts = [{"text": text}] if isinstance(text, str) else text
    ids = {"taskId": task and task["id"], "contextId": context}
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts, **ids}


def state_of(task):
    return task["status"]["state"].removeprefix("TASK_STATE_").lower()


def answer_of(task):
    assert state_of(task) == "completed", task["status"]
    return task["artifacts"][0]["parts"][0]["text"]


def words_of(task):
    return task["status"]["message"]["parts"][0]["text"]


def progress_in(event):
    """The data part of a status update, or {}."""
    parts = event.get("statusUpdate", {}).get("status", {}).get("message", {}).get("parts", [{}])
    return parts[0].get("data", {})


def wait_for_branches(events, *sources):
    """Read a stream until these branches have answered."""
    waiting = set(sources)
    while waiting:
        if (progress := progress_in(next(events))).get("status") == "ok":
            waiting.discard(progress["source"])
