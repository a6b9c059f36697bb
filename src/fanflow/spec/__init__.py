"""Graph files: reading, checking and running a graph that is declared in YAML."""
