"""A Pydantic AI agent, served by fasta2a."""

from fasta2a.pydantic_ai import agent_to_a2a
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.frameworks.hosting import MODEL_URL, PORT, host

provider = OpenAIProvider(base_url=MODEL_URL, api_key="none")
agent = Agent(OpenAIChatModel("fasta2a", provider=provider), name="Moon")
host(agent_to_a2a(agent, url=f"http://127.0.0.1:{PORT}"))
