"""Runs as A2A tasks."""
