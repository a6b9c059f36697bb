"""Our logger."""

import logging

log = logging.getLogger("fanflow")


def show_logs() -> None:
    """Write our lines to standard error, unless the application has set up logging itself."""
    if not log.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        log.addHandler(handler)
        log.setLevel(log.level or logging.INFO)
