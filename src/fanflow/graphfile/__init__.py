"""Graphs in YAML."""
