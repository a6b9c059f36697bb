"""Graph files: reading, checking and running graphs that are declared in YAML."""
