"""The flow as one MCP tool."""
