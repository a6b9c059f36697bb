"""Using a project as the template of others.

Its record tells its owner's edits from what fanflow generated, so those edits can be merged into
the rendering of any other answers. None of its code is run.
"""
