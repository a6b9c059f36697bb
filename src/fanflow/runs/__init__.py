"""Stored runs, and executing them. `service.open_flow` is the entry point."""
