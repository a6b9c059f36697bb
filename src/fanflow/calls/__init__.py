"""Asking others: every request goes out through `send`."""
