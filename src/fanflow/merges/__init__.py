"""Merges, which make one answer from the answers of several branches."""
