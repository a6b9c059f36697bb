"""Calling agents, models and MCP servers. Every request goes out through `send`."""
