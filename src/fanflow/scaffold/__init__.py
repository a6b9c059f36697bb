"""Scaffolding: creating a project, editing its branches, and updating it."""
