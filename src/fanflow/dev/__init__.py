"""`flow dev`: a server that reloads, and the local page."""
