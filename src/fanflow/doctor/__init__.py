"""Checking a project: finding what it calls, and whether each callee can be reached."""
