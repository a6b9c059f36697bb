"""An Agno agent, at /a2a/agents/tides."""

from agno.agent import Agent
from agno.models.openai.like import OpenAILike
from agno.os import AgentOS

from tests.support.frameworks.hosting import MODEL_URL, host

model = OpenAILike(id="agno", base_url=MODEL_URL, api_key="none", max_retries=0)
agent = Agent(id="tides", name="Tides", model=model, telemetry=False)
host(AgentOS(agents=[agent], a2a_interface=True, telemetry=False).get_app())
