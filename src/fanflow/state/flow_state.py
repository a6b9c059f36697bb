"""The default state of a flow, and the type of a node's update."""

import operator
from typing import Annotated, Any, TypeAlias

from langchain_core.messages import AnyMessage
from langgraph.graph.message import add_messages
from typing_extensions import TypedDict  # Pydantic rejects typing.TypedDict before Python 3.12.

Update: TypeAlias = dict[str, Any]
"""What a node returns: the keys of the state that it changes."""


class FlowState(TypedDict, total=False):
    """The default state of a graph. Subclass it to add keys.

    Branches add tagged `messages`, and the merge writes `output`.
    """

    messages: Annotated[list[AnyMessage], add_messages]
    output: dict[str, Any]
    metadata: Annotated[dict[str, Any], operator.or_]
