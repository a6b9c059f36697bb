"""The suite's own child processes get their signals, and end with a test that fails."""

import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[1]
INNER_TESTS = """
import signal, subprocess
from pathlib import Path

import pytest

from tests.support.commands import child_process


def test_ctrl_c_ends_a_child():
    with child_process(["sleep", "600"]) as child:
        child.send_signal(signal.SIGINT)
        assert child.wait(30) == -signal.SIGINT


@pytest.mark.timeout(1)
def test_that_times_out_while_it_reads():
    with child_process(["sleep", "600"], stdout=subprocess.PIPE) as child:
        Path(__file__).with_name("pid").write_text(str(child.pid))
        child.stdout.readline()
"""


@pytest.mark.slow
def test_a_suite_started_with_sigint_ignored_neither_hangs_nor_leaves_a_child(tmp_path):
    (tmp_path / "test_inner.py").write_text(INNER_TESTS)

    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.conftest", tmp_path / "test_inner.py"],
        cwd=ROOT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
        capture_output=True,
        text=True,
        timeout=120,
    )

    assert "1 failed, 1 passed" in done.stdout, done.stdout + done.stderr
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
