"""Being called over HTTP."""
