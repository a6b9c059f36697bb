"""A graph as data: its nodes and links, its fan-outs, and the rule of a join."""
