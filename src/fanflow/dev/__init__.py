"""`flow dev`: a server that reloads on each edit, and its local page."""
