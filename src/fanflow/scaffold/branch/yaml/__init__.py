"""Editing the branches of a graph file."""
