"""The graph file format: parsing a file's text, and converting it to the graph model."""
