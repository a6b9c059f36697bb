"""A2A 1.0 as it is on the wire, written by hand so that the SDK is not tested against itself."""

CARD = "/.well-known/agent-card.json"
SEND, STREAM, GET, CANCEL = "SendMessage", "SendStreamingMessage", "GetTask", "CancelTask"

IDS = {"taskId": "job-7", "contextId": "talk-3"}


def card(url, *, streaming=True, binding="JSONRPC", version="1.0"):
    interface = {"url": url, "protocolBinding": binding, "protocolVersion": version}
    return {
        "name": "scripted",
        "capabilities": {"streaming": streaming},
        "supportedInterfaces": [interface],
    }


def result(value):
    return {"jsonrpc": "2.0", "id": 1, "result": value}


def error(code, words):
    return {"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": words}}


def message(*parts, **more):
    return result({"message": said(*parts, **more)})


def task(state, *artifacts, words=None, **more):
    return result({"task": stored(state, *artifacts, words=words, **more)["result"]})


def stored(state, *artifacts, words=None, **more):
    """What GetTask returns. Each artifact is a list of parts."""
    listed = [{"artifactId": f"n{n}", "parts": _parts(each)} for n, each in enumerate(artifacts)]
    ids = {"id": IDS["taskId"], "contextId": IDS["contextId"]}
    return result({**ids, "status": _status(state, words), "artifacts": listed, **more})


def status(state, words=None):
    return result({"statusUpdate": {**IDS, "status": _status(state, words)}})


def chunk(*parts, of="n0", append=False):
    artifact = {"artifactId": of, "parts": _parts(parts)}
    return result({"artifactUpdate": {**IDS, "artifact": artifact, "append": append}})


def more(*parts, of="n0"):
    return chunk(*parts, of=of, append=True)


def said(*parts, role="ROLE_AGENT", **more):
    return {"messageId": "note", "role": role, "parts": _parts(parts), **more}


def _status(state, words):
    return {"state": f"TASK_STATE_{state.upper()}", **({"message": said(words)} if words else {})}


def _parts(parts):
    return [{"text": part} if isinstance(part, str) else part for part in parts]


WORKING, DONE = task("working"), status("completed")
