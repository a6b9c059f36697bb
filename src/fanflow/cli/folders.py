"""Checking where a result will go, before it is paid for."""

import os
from pathlib import Path

from fanflow.errors import UsageError


def writable(folder: Path, flag: str) -> Path:
    """It need not exist yet."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        problem = f"{nearest} is no folder that can be written to"
        raise UsageError(problem, hint=f"give another {flag}")
    return folder
