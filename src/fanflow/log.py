"""fanflow's logger, and a filter that keeps callees' full URLs out of the HTTP clients' logs."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fanflow.urls import display_address

log = logging.getLogger("fanflow")

_hides_urls = ContextVar("hides_urls", default=False)


def show_logs() -> None:
    """Send fanflow's log to standard error, unless the application has set up logging itself."""
    if not log.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        log.addHandler(handler)
        log.setLevel(log.level or logging.INFO)


@contextmanager
def hiding_logged_urls() -> Iterator[None]:
    """Inside this block, the HTTP clients log each URL without its login, path and query."""
    token = _hides_urls.set(True)
    try:
        yield
    finally:
        _hides_urls.reset(token)


def _hide_urls(record: logging.LogRecord) -> bool:
    if _hides_urls.get():
        line = re.sub(r"https?://\S+", lambda url: display_address(url[0]), record.getMessage())
        record.msg, record.args = line, ()
    return True


for _client in ("httpx", "httpx2", "mcp.client.streamable_http"):
    logging.getLogger(_client).addFilter(_hide_urls)
