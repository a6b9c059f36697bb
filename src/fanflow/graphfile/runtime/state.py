"""The state of a file's graph: its declared keys, and how writes to each of them merge."""

import operator
from collections.abc import Callable, Mapping
from types import NoneType
from typing import Annotated, Any, cast, get_type_hints

from typing_extensions import TypedDict

from fanflow.graphfile.format.channels import ADVICE, ARTIFACTS, RUN_ID, UNAPPROVED, VERDICTS
from fanflow.graphfile.format.fields import Merge, StateKey
from fanflow.state.flow_state import FlowState

RECORDS = (ARTIFACTS, VERDICTS, ADVICE, UNAPPROVED)
PRIVATE = (RUN_ID, *RECORDS)


def _first(old: object, new: object) -> object:
    return new if old is None else old


def _last(old: object, new: object) -> object:
    return new


# The type whose empty value a key starts from, and the reducer.
MERGES: dict[Merge, tuple[type[Any], Callable[[Any, Any], Any]]] = {
    "append_list": (list, operator.add),
    "sum_int": (int, operator.add),
    "concat_str": (str, operator.add),
    "last_write": (NoneType, _last),
    "first_write": (NoneType, _first),
}


def state_class(schema: Mapping[str, StateKey]) -> type[Any]:
    keys = {
        **get_type_hints(FlowState, include_extras=True),
        **{name: Annotated[MERGES[key.merge]] for name, key in schema.items()},
        **dict.fromkeys(RECORDS, Annotated[dict[str, Any], operator.or_]),
        RUN_ID: str,
    }
    state: type[Any] = cast(Any, TypedDict)("FileState", keys, total=False)
    return state


def fresh_values(schema: Mapping[str, StateKey]) -> dict[str, Any]:
    """What each run starts with."""
    declared = {name: MERGES[key.merge][0]() for name, key in schema.items()}
    return {**declared, **{key: {} for key in RECORDS}}
