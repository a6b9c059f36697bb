"""Errors in the form of OpenAI's API, with the statuses on which its clients retry or give up."""

from typing import Any

from starlette.responses import JSONResponse, Response

from fanflow.call_chain import Cycle
from fanflow.calls.sanitize import repair_surrogates
from fanflow.errors import StorageError
from fanflow.events import Watcher
from fanflow.log import log
from fanflow.runs.admission import Busy
from fanflow.runs.run import LOCAL, Run
from fanflow.server.guard import RETRY_SOON, Refusal

# Clients repeat a request after any 5xx, and some do so even with `x-should-retry: false`.
RUN_FAILED = 424

_TYPES = {401: "authentication_error", 403: "permission_error", RUN_FAILED: "flow_error"}


def bad_request(reason: str, param: str | None = None) -> Refusal:
    """Return the refusal of a request. `param` is the field that is to blame."""
    return Refusal(400, reason, param=param)


def refusal_for(error: Exception) -> Refusal:
    """Translate an error from starting or following a run. An unknown one is logged, not shown."""
    match error:
        case Refusal():
            return error
        case Cycle():
            log.warning("refused %s; %s", error, error.hint)
            return Refusal(400, f"{error}; {error.hint}", code=error.code)
        case Busy() | StorageError():
            return Refusal(503, str(error), RETRY_SOON, code=error.code)
    return Refusal(500, Watcher(hides_errors=True).describe(error))


def why_unanswered(run: Run) -> Refusal:
    """Return the error for a run that has failed, paused, or outlived its server."""
    if run.state == "paused":
        reason = f"the flow is waiting for an answer: {run.messages[-1].text}\n\n{_to_go_on(run)}"
        return Refusal(RUN_FAILED, reason, code="INPUT_REQUIRED")
    if not (problem := run.problem):
        return Refusal(RUN_FAILED, "the run was cancelled", code="CANCELLED")
    reason = str(problem) if run.policy.shows_error_details else problem.message
    if run.is_in_progress:
        return Refusal(503, reason, RETRY_SOON, code=problem.code)
    return Refusal(RUN_FAILED, reason, code=problem.code)


def error_body(refusal: Refusal, usage: object = None) -> dict[str, Any]:
    """Return a refusal as the JSON of a response, or of a stream's last event.

    The run's `usage` is left out unless it has failed, as a retry would report it again.
    """
    other = "server_error" if refusal.status >= 500 else "invalid_request_error"
    error: dict[str, Any] = {
        "message": repair_surrogates(refusal.reason),
        "type": _TYPES.get(refusal.status, other),
        "param": refusal.param,
        "code": refusal.code,
    }
    return {"error": error | ({"usage": usage} if refusal.status == RUN_FAILED else {})}


def error_response(refusal: Refusal, usage: object = None) -> Response:
    """Return a refusal as a response, which says whether the same request may work later."""
    should_retry = {"x-should-retry": "true" if refusal.status == 503 else "false"}
    return JSONResponse(
        error_body(refusal, usage), refusal.status, {**should_retry, **(refusal.headers or {})}
    )


def _to_go_on(run: Run) -> str:
    if run.caller == LOCAL:
        return (
            f'To go on, answer on the page, or run `flow run --thread {run.context_id} "ANSWER"`.'
        )
    message = f'"taskId": "{run.id}", "messageId": "1", "role": "ROLE_USER"'
    return (
        "A chat cannot answer it. To go on, POST this to /message:send, with the same key and "
        f'`A2A-Version: 1.0`: {{"message": {{{message}, "parts": [{{"text": "ANSWER"}}]}}}}'
    )
