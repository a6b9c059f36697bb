"""Finding a graph file's mistakes."""
