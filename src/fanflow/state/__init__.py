"""A flow's state, and the helpers with which nodes read and write it."""
