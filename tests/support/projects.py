"""Projects for tests, made and updated in this process, which is quicker than starting `flow`."""

import io
import re
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

from fanflow.cli.main import main
from fanflow.scaffold.changes import Change, apply
from fanflow.scaffold.create import plan_project
from fanflow.scaffold.options import Options, answers_to
from fanflow.scaffold.record import RECORD, read_record

RECORDS = Path(__file__).parents[1] / "scaffold/records"
SPEC = "fanflow @ git+https://git.example/fanflow@v1"
WHEEL = f"vendor/fanflow-{version('fanflow')}-py3-none-any.whl"
VENDORED = f"fanflow @ {{root:uri}}/{WHEEL}"


def answers(folder="my-flow", **request):
    return answers_to(Options(folder=folder, **request), SPEC)


def write(folder, chosen):
    apply(folder, plan_project(chosen))
    return folder


def flow_here(*args, cwd):
    """Like `commands.flow`, for the commands that do not import a project's code."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        chdir(cwd),
        patch.multiple(sys, argv=["flow", *map(str, args)], stdin=io.StringIO()),
        patch("fanflow.cli.main._defer_garbage_collection"),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as stop:
            status = stop.code
    return subprocess.CompletedProcess(args, status, stdout.getvalue(), stderr.getvalue())


def create(folder, *options):
    done = flow_here("new", folder, "--yes", *options, cwd=Path(folder).anchor)
    assert done.returncode == 0, done.stderr
    return folder


def files_in(folder):
    """The bytes of each file, by its path, leaving out git's own."""
    paths = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return {p.as_posix(): (folder / p).read_bytes() for p in paths if ".git" not in p.parts}


def files_without_id(folder):
    """Like `files_in`, for comparing two projects: each has a random id on its card."""
    card_id = re.compile(rb'"(fl_)?[0-9a-f]{16}(?=\\?")')
    return {path: card_id.sub(b'"ID', content) for path, content in files_in(folder).items()}


def released_project(folder, commit):
    """A project as the fanflow of that commit created it, but for its wheel."""
    apply(folder, [Change(RECORD, None, (RECORDS / f"{commit}.json").read_bytes())])
    files = read_record(folder).files
    apply(folder, [Change(path, None, text.encode()) for path, text in files.items()])
    return folder


def edit(path, old, new):
    content = path.read_bytes()
    assert old.encode() in content
    path.write_bytes(content.replace(old.encode(), new.encode(), 1))


def git(*args, cwd):
    settings = ["user.name=Test", "user.email=test@example.invalid", "commit.gpgsign=false"]
    command = ["git", *(word for each in settings for word in ("-c", each)), *map(str, args)]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def commit(folder):
    git("init", "--quiet", cwd=folder)
    git("add", "--all", cwd=folder)
    git("commit", "--quiet", "--allow-empty", "--message", "Work", cwd=folder)
    return folder
