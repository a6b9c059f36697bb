"""Running many projects' own tests, while paying only once to import the runtime."""

import gc
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

import pytest


def run_tests_of(folders):
    """For each folder, pytest's exit status and its report. Any use of the network fails."""
    done = subprocess.run(
        [sys.executable, "-P", __file__, *map(str, folders)],
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    statuses = map(int, done.stdout.split())
    reports = (Path(folder, "report.txt").read_text(encoding="utf-8") for folder in folders)
    return list(zip(statuses, reports, strict=True))


def tool(*args, cwd):
    done = subprocess.run(
        [sys.executable, "-m", *args], cwd=cwd, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_lints(folder):
    tool("ruff", "check", "--no-cache", cwd=folder)
    assert "already formatted" in tool("ruff", "format", "--check", "--no-cache", cwd=folder)


def assert_types_check(folders, scratch):
    """In one run, as most of the time goes on the libraries. So each gets a package of its own."""
    for index, project in enumerate(folders):
        for path in project.rglob("*.py"):
            copy = scratch / f"p{index}" / path.relative_to(project)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(re.sub(r"(?m)^from app", f"from p{index}.app", path.read_text()))
    shutil.copy(project / "pyproject.toml", scratch)
    report = tool("mypy", "--explicit-package-bases", ".", cwd=scratch)
    assert f"no issues found in {len([*scratch.glob('p*/**/*.py')])} source files" in report


def _no_network(*_):
    os._exit(99)  # An exception could be taken for a failed branch, and pass.


def _test(folder):
    os.chdir(folder)
    socket.socket.connect = socket.getaddrinfo = _no_network
    with Path("report.txt").open("w", encoding="utf-8") as report, redirect_stdout(report):
        return pytest.main(["-v", "--capture=sys", "-p", "no:cacheprovider"])


if __name__ == "__main__":
    gc.disable()
    for module in (
        "testing",
        "calls.call_agent",
        "calls.call_llm",
        "calls.models.tool_loop",
        "engine.builder",
        "graphfile.load",
    ):
        import_module(f"fanflow.{module}")
    gc.freeze()  # Or each child's last collection would copy all these pages.
    for folder in sys.argv[1:]:
        if not (child := os.fork()):
            os._exit(_test(folder))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
