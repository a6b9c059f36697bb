"""Writes a run's answer as a completion, or as the chunks of a streamed one."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from fanflow.calls.models.output_type import SchemaMismatch
from fanflow.calls.models.prices import FLOW_CALLS
from fanflow.calls.models.typed_answers import value_in_text
from fanflow.calls.sanitize import repair_surrogates
from fanflow.merges.vote_result import VoteResult
from fanflow.runs.run import Run
from fanflow.server.guard import Refusal
from fanflow.server.openai.errors import RUN_FAILED, why_unanswered
from fanflow.state.attachments import files_of
from fanflow.state.merging import display_text
from fanflow.usage import total

Json = dict[str, Any]


@dataclass(frozen=True)
class Completions:
    """Writes the replies to one request. `validate` checks an answer against `response_format`."""

    model: str
    validate: Callable[[Any], Any] | None
    streams_usage: bool

    def whole(self, run: Run) -> Json:
        """Return the completion of a run, or raise a Refusal if it has no usable answer."""
        message = {"role": "assistant", **self._answer(run), "refusal": None}
        choice = _choice("stop", message=message)
        return self._reply(run, "chat.completion", [choice]) | {"usage": usage_of_run(run)}

    def first_chunk(self, run: Run) -> Json:
        """Return the chunk that opens a stream, before there is an answer."""
        return self._chunk(run, _choice(None, delta={"role": "assistant", "content": ""}))

    def last_chunks(self, run: Run) -> Iterator[Json]:
        """Yield the whole answer and the stream's ending, or raise as `whole` does.

        The exit node's own chunks are not used: it may change them, and a client cannot.
        """
        yield self._chunk(run, _choice(None, delta=self._answer(run)))
        yield self._chunk(run, _choice("stop", delta={}))
        if self.streams_usage:
            yield self._chunk(run) | {"usage": usage_of_run(run)}

    def _chunk(self, run: Run, *choices: Json) -> Json:
        return self._reply(run, "chat.completion.chunk", [*choices])

    def _reply(self, run: Run, kind: str, choices: list[Json]) -> Json:
        ids = {"id": f"chatcmpl-{run.id}", "object": kind, "created": run.created // 10**6}
        return {**ids, "model": self.model, "choices": choices}

    def _answer(self, run: Run) -> Json:
        if run.output is None:
            raise why_unanswered(run)
        if not (text := display_text(run.output)).strip():
            raise Refusal(RUN_FAILED, "the flow's answer is empty", code="EMPTY_ANSWER")
        if self.validate:
            text = _fitting_json(text, run.output, self.validate)
        files = files_of(run.output)
        return {"content": repair_surrogates(text), **({"files": files} if files else {})}


def _fitting_json(text: str, output: Json, validate: Callable[[Any], Any]) -> str:
    """Return the JSON in an answer, without any prose or fence around it."""
    mismatches = []
    for each in (text, *_winning_replies(text, output.get("output_data"))):
        try:
            return json.dumps(value_in_text(each, validate), ensure_ascii=False)
        except SchemaMismatch as mismatch:
            mismatches.append(mismatch)
    reason = f"the flow's answer does not fit `response_format`: {mismatches[-1]}"
    raise Refusal(RUN_FAILED, reason, code="BAD_OUTPUT", param="response_format")


def _winning_replies(text: str, data: Any) -> list[str]:
    """Return the replies that voted for `text`, as a vote on choices keeps only the choice."""
    vote = VoteResult.read(data)
    if not (vote and vote.answer == text and isinstance(results := data.get("results"), dict)):
        return []
    return [display_text(results.get(name)) for name in vote.winners]


def _choice(finish_reason: str | None, **content: Json) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


def usage_of_run(run: Run) -> Json:
    """Return a run's total as the `usage` of a completion, or of an error."""
    used = total(run.usage.values())
    return {
        "prompt_tokens": used.input_tokens,
        "completion_tokens": used.output_tokens,
        "total_tokens": used.input_tokens + used.output_tokens,
        "cost": used.cost if used.calls else 0,
        FLOW_CALLS: used.calls,
        **({"unpriced_calls": used.unpriced_calls} if used.unpriced_calls else {}),
    }
