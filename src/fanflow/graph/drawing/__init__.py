"""Drawings of a graph: as text, as Mermaid, and as a layout for the page of `flow dev`."""
