"""Merges: the ways to make one answer from the branches' answers."""
