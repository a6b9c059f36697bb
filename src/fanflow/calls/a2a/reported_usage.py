"""The usage that a served flow reports in its task's metadata."""

from contextlib import suppress

from google.protobuf.json_format import MessageToDict
from google.protobuf.struct_pb2 import Struct
from pydantic import BaseModel, Field, NonNegativeInt

from fanflow.usage import UNKNOWN_CALL, Usage


class _Report(BaseModel):
    """Any agent may have a `usage` there, in any form."""

    input_tokens: int = Field(ge=0, lt=2**53)
    output_tokens: int = Field(ge=0, lt=2**53)
    cost: float | None = Field(None, ge=0, allow_inf_nan=False)
    unpriced_calls: NonNegativeInt = 0


def usage_between(before: Struct | None, after: Struct | None, *, is_whole: bool) -> Usage:
    """As one call. Unless it `is_whole`, the task may have used more since."""
    if not (now := _report_in(after)):
        return UNKNOWN_CALL
    then = _report_in(before) or _Report(input_tokens=0, output_tokens=0, cost=None)
    if now.cost is None or (now.cost == then.cost and not is_whole):
        cost = None
    else:
        cost = round(max(now.cost - (then.cost or 0), 0), 12)
    return Usage(
        1,
        max(now.input_tokens - then.input_tokens, 0),
        max(now.output_tokens - then.output_tokens, 0),
        cost,
        unpriced_calls=int(cost is not None and bool(now.unpriced_calls or not is_whole)),
    )


def _report_in(metadata: Struct | None) -> _Report | None:
    if metadata and "usage" in metadata:
        with suppress(ValueError):
            return _Report.model_validate(MessageToDict(metadata)["usage"])
    return None
