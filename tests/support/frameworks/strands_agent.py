"""A Strands agent."""

from strands import Agent
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer

from tests.support.frameworks.hosting import MODEL_URL, PORT, host


def agent(context_id):
    client = {"base_url": MODEL_URL, "api_key": "none", "max_retries": 0}
    model = OpenAIModel(client_args=client, model_id="strands")
    return Agent(model, name="Winds", description="Knows the wind.", callback_handler=None)


host(A2AServer(agent_factory=agent, port=PORT).to_starlette_app())
