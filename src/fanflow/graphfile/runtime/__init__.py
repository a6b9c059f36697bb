"""What the nodes of a graph file do when they run."""
