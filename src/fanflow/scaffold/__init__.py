"""From answers to files: creating a project, editing its branches, and updating it."""
