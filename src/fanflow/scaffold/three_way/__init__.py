"""Merging a template's changes into files that their owner has edited.

As in git, `yours` is the owner's version, `base` the template's old one and `theirs` its new one.
"""
