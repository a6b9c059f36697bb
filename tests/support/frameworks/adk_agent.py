"""An ADK agent whose model thinks aloud. Its card names the port in CARD_PORT, not its own."""

import os

from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.tools import FunctionTool, get_user_choice, request_input
from google.genai.types import Content, Part

from tests.support.frameworks.hosting import host

CALLS = {
    "ask": ("adk_request_input", {"message": "Which harbour?"}),
    "choose": ("get_user_choice", {"options": ["Faro", "Porto"]}),
    "confirm": ("book", {"berth": 7}),
}


def book(berth: int) -> str:
    """Book a berth."""
    return f"berth {berth}"


class Scripted(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        asked = llm_request.contents[-1].parts[-1].text
        parts = [Part(text="They mean the sea.", thought=True)]
        if asked == "fail":
            raise RuntimeError("the model is down")
        if asked in CALLS:
            parts.append(Part.from_function_call(name=CALLS[asked][0], args=CALLS[asked][1]))
        elif asked != "silent":
            parts += [Part(text="The water is 18 °C."), Part(text="Bring a towel.")]
        yield LlmResponse(content=Content(role="model", parts=parts))


tools = [request_input, get_user_choice, FunctionTool(book, require_confirmation=True)]
agent = LlmAgent(name="water", model=Scripted(model="adk"), tools=tools)
host(to_a2a(agent, host="127.0.0.1", port=int(os.environ["CARD_PORT"])))
