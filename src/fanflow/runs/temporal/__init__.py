"""Carrying runs out on many machines."""
