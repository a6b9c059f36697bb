"""Serving a flow over A2A and MCP. `guard` checks each HTTP request before anything else."""
