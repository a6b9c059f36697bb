"""The work of a graph file's nodes."""
