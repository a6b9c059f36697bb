"""Showing a graph."""
