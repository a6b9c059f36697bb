"""Adding, removing and listing the branches of a project that its owner may have edited.

For Python and YAML, parsers only locate things. Each edit is a splice of the user's text, so no
other byte changes.
"""
