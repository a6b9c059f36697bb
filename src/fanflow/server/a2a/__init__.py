"""Serving a flow as an A2A agent, with its runs as tasks."""
