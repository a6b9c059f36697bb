"""What nodes read and write."""
