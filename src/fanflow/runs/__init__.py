"""Stored runs: every one comes in through `service`."""
