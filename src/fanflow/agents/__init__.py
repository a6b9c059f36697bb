"""Calling out: A2A agents, the registry, models and the demo agents."""
