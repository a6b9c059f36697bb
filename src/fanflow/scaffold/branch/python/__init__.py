"""Editing the branches of a graph in Python."""
