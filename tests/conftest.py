import gc
import os
import signal

import jinja2
import pytest

import fanflow  # noqa: F401  It configures the A2A SDK, which some tests import directly.
from fanflow.calls.a2a import discovery
from fanflow.calls.a2a.cache import Cache
from fanflow.calls.models import ask
from fanflow.calls.rate_limits import throttle_of

OUTSIDE_SETTINGS = (
    "FLOW_",
    "TEMPORAL_",
    "OLLAMA_",
    "OPENAI_",
    "ANTHROPIC_",
    "LANGSMITH_",
    "LANGCHAIN_",
)


def pytest_configure():
    # The developer's own keys and servers must never be reached from a test.
    for name in [name for name in os.environ if name.startswith(OUTSIDE_SETTINGS)]:
        del os.environ[name]
    # Or each of the many processes that the tests start would compile fanflow again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    gc.set_threshold(50_000)
    # A background job starts with some signals ignored or blocked, and its children inherit that.
    stops = {signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
    for number in stops:
        if signal.getsignal(number) is signal.SIG_IGN:
            is_ctrl_c = number == signal.SIGINT
            signal.signal(number, signal.default_int_handler if is_ctrl_c else signal.SIG_DFL)


@pytest.fixture(scope="session", autouse=True)
def templates_are_compiled_once():
    """Copier compiles every template anew for each project, which is most of a test's time."""
    compile_anew, compiled = jinja2.Environment.compile, {}

    def compile_once(environment, *args, **options):
        key = (type(environment), environment.trim_blocks, environment.autoescape, *args, *options)
        if key not in compiled:
            compiled[key] = compile_anew(environment, *args, **options)
        return compiled[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jinja2.Environment, "compile", compile_once)
        yield


def pytest_collection_finish():
    gc.freeze()  # What is imported by now stays, and a full collection would walk all of it.


@pytest.fixture(autouse=True)
def nothing_known_of_any_server(monkeypatch):
    """A test's server may get the port of an earlier one, with its card or its 429."""
    throttle_of.cache_clear()
    monkeypatch.setattr(discovery, "_located", Cache())
    monkeypatch.setattr(ask, "_known_to_work", {})


@pytest.fixture(scope="session")
def service():
    """Where .ci/run put an outside server. A missing one fails the test; it is never skipped."""

    def find(name):
        variable = f"FANFLOW_TEST_{name.upper()}"
        if variable not in os.environ:
            pytest.fail(f"{variable} is not set: run .ci/run, or source .ci/services/{name}.sh")
        return os.environ[variable]

    return find


@pytest.fixture(scope="module")
def browser(service):
    from playwright.sync_api import sync_playwright  # Slow, and few tests need it.

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=service("chromium"), args=flags)
