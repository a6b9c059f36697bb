"""Serving a flow as one MCP tool."""
