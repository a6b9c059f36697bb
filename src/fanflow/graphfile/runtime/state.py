"""The state of a graph file's graph: its declared keys, and how writes to each are merged."""

import operator
from collections.abc import Callable, Mapping
from types import NoneType
from typing import Annotated, Any, cast, get_type_hints

from typing_extensions import TypedDict

from fanflow.graphfile.format.channels import ADVICE, ARTIFACTS, RUN_ID, UNAPPROVED, VERDICTS
from fanflow.graphfile.format.fields import Merge, StateKey
from fanflow.state.flow_state import FlowState

_PRIVATE_DICTS = (ARTIFACTS, VERDICTS, ADVICE, UNAPPROVED)
PRIVATE_KEYS = (RUN_ID, *_PRIVATE_DICTS)


def _keep_first(old: object, new: object) -> object:
    return new if old is None else old


def _keep_last(old: object, new: object) -> object:
    return new


# For each merge: the type whose empty value a key starts with, and the reducer.
MERGES: dict[Merge, tuple[type[Any], Callable[[Any, Any], Any]]] = {
    "append_list": (list, operator.add),
    "sum_int": (int, operator.add),
    "concat_str": (str, operator.add),
    "last_write": (NoneType, _keep_last),
    "first_write": (NoneType, _keep_first),
}


def state_class(schema: Mapping[str, StateKey]) -> type[Any]:
    """Build the state's TypedDict from FlowState, the declared keys and the private keys."""
    keys = {
        **get_type_hints(FlowState, include_extras=True),
        **{name: Annotated[MERGES[key.merge]] for name, key in schema.items()},
        **dict.fromkeys(_PRIVATE_DICTS, Annotated[dict[str, Any], operator.or_]),
        RUN_ID: str,
    }
    state: type[Any] = cast(Any, TypedDict)("FileState", keys, total=False)
    return state


def initial_values(schema: Mapping[str, StateKey]) -> dict[str, Any]:
    """Return the values that the state's keys have at the start of each run."""
    declared = {name: MERGES[key.merge][0]() for name, key in schema.items()}
    return {**declared, **{key: {} for key in _PRIVATE_DICTS}}
