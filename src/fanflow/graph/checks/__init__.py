"""Finding a graph's mistakes."""
