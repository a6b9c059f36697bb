"""The checks that validate a graph."""
