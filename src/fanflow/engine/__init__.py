"""Builds graphs, compiles them to LangGraph, and runs their nodes and fan-outs."""
