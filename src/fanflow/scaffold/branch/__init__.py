"""Adding, removing and listing the branches of a project that has been lived in.

Parsers only say where things are. Each edit is a splice of the user's text, so no other byte moves.
"""
