"""Installing fanflow and its projects as their users do. It needs uv and the package index."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from tests.support.callers import Caller
from tests.support.commands import child_process
from tests.support.flows import until

CHECKOUT = Path(__file__).parents[2]


def environment(**more):
    return {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"} | more


def run(*command, cwd, **env):
    done = subprocess.run(
        command, cwd=cwd, env=environment(**env), capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_of_checkout(copy):
    for name in ("src", "templates"):
        shutil.copytree(CHECKOUT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, copy)
    return copy


def install(requirement, folder, *others):
    run("uv", "venv", folder, cwd=folder.parent)
    run("uv", "pip", "install", "--python", folder, requirement, *others, cwd=folder.parent)
    return folder / "bin/flow"


@contextmanager
def started(*command, saying, **options):
    """The match of what it says once it is ready. It and its children are killed afterwards."""
    with (
        NamedTemporaryFile("r") as log,
        child_process(command, stdout=log, stderr=log, **options) as process,
    ):
        output = Path(log.name).read_text
        until(lambda: re.search(saying, output()) or process.poll() is not None)
        assert process.poll() is None, output()
        yield re.search(saying, output())


@contextmanager
def serving(*command, cwd):
    env = environment(FLOW_PORT="0")
    with started(*command, saying=r"serving A2A at (\S+)\n", cwd=cwd, env=env) as match:
        yield Caller(match[1])
