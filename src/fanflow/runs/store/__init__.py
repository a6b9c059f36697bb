"""The databases that hold runs, their events and their checkpoints."""
