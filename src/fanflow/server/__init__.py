"""Being called: the card, the A2A handler, stored runs, and the workers that carry them out."""
