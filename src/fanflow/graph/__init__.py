"""A graph as data: its nodes, links and fan-outs, its checks and drawings, and the join logic."""
