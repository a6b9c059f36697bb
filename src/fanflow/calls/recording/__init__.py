"""Recording the replies to requests, and replaying them."""
