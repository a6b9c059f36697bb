"""The state that a flow's nodes read and update."""

import operator
from typing import Annotated, Any, TypeAlias

from langchain_core.messages import AnyMessage
from langgraph.graph.message import add_messages
from typing_extensions import TypedDict  # Pydantic cannot describe typing's before Python 3.12.

Update: TypeAlias = dict[str, Any]


class FlowState(TypedDict, total=False):
    """Branches add tagged `messages`, and the merge writes `output`. Subclass it for more keys."""

    messages: Annotated[list[AnyMessage], add_messages]
    output: dict[str, Any]
    metadata: Annotated[dict[str, Any], operator.or_]
