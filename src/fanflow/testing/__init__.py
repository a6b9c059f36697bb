"""Scripted, slow, failing or recorded agents and models, to replace the real ones in a test.

with fake_agents({"web": "an answer", "docs": Fake(AgentError("down"))}) as calls:
    output = await graph.ask("a question")
"""

from fanflow.testing.fake_flow import FakeFlow, FakeRun
from fanflow.testing.fakes import Call, Fake, fake_agents, recorded
from fanflow.testing.samples import Sample

__all__ = ["Call", "Fake", "FakeFlow", "FakeRun", "Sample", "fake_agents", "recorded"]
