"""Calling MCP servers. The `mcp` extra is imported only when a real server is first called."""
