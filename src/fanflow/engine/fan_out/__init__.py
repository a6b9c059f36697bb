"""Running branches at once, and joining them."""
