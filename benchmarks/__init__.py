"""Benchmarks against plain LangGraph and a2a-sdk. Run them with `python -m benchmarks`."""
