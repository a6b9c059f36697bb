"""From a graph file's text to a graph."""
