"""Calling MCP servers. The `mcp` extra is imported only once a real server is to be asked."""
