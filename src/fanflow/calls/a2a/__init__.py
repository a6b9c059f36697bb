"""Calling A2A agents."""
