"""A new project keeps its secrets to itself, and does not act while it is measured."""

import re
import subprocess
import tarfile
from zipfile import ZipFile

import pytest
from dotenv import dotenv_values

from fanflow.scaffold.changes import Change, apply
from tests.support.commands import flow
from tests.support.installing import run
from tests.support.project_tests import assert_lints
from tests.support.projects import answers, commit, create, edit, git, write

NAMES = (".env", ".env.local", ".env.production", ".env-old", ".envrc", "prod.env")


@pytest.fixture(params=["", "flows/p"], ids=["alone", "member"])
def with_secrets(request, tmp_path):
    root = tmp_path / "dist/work"  # Hatchling skips a .gitignore that matches the project's path.
    root.mkdir(parents=True)
    if request.param:
        (root / "pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["flows/*"]\n')
    project = create(root / request.param)
    paths = [folder + name for folder in ("", "app/", "deploy/eu/") for name in NAMES]
    apply(project, [Change(path, None, b"KEY=secret\n") for path in paths])
    commit(root)
    return project


def env_files(paths):
    return [name for name in (path.rpartition("/")[2] for path in paths) if ".env" in name]


def test_of_the_env_files_only_the_example_reaches_git(with_secrets):
    assert env_files(git("ls-files", cwd=with_secrets).split()) == [".env.example"]


@pytest.mark.services
def test_no_env_file_with_secrets_reaches_a_wheel_or_an_sdist(with_secrets, tmp_path):
    run("uv", "build", "--sdist", "--wheel", "--out-dir", tmp_path, cwd=with_secrets)
    [wheel], [sdist] = tmp_path.glob("*.whl"), tmp_path.glob("*.tar.gz")

    with ZipFile(wheel) as built, tarfile.open(sdist) as source:
        assert env_files(built.namelist()) == []
        assert env_files(source.getnames()) == [".env.example"]


@pytest.mark.parametrize(
    ("before", "keys"),
    [
        (None, "[0-9a-f]{48}"),
        ("# FLOW_API_KEYS=\nOTHER=kept", "[0-9a-f]{48}"),
        ("OTHER=kept\nFLOW_API_KEYS=\n", "[0-9a-f]{48}"),
        ("OTHER=kept\nexport FLOW_API_KEYS = mine\n", "mine"),
    ],
)
def test_the_readmes_first_step_to_deploy_leaves_a_key_in_env(tmp_path, before, keys):
    readme = (write(tmp_path, answers()) / "README.md").read_text()
    [command] = re.findall(r"```sh\n(.*)\ndocker build", readme)
    if before:
        (tmp_path / ".env").write_text(before)

    subprocess.run(["sh", "-c", command], cwd=tmp_path, check=True)

    values = dotenv_values(tmp_path / ".env")
    assert re.fullmatch(keys, values.pop("FLOW_API_KEYS"))
    assert values == ({"OTHER": "kept"} if before else {})


@pytest.mark.slow
def test_the_node_that_agents_md_shows_acts_in_a_run_and_not_in_an_eval(tmp_path):
    project = write(tmp_path, answers(merge="vote"))
    section = (project / "AGENTS.md").read_text().partition("## Acting on the answer")[2]
    function, wiring = re.findall(r"(?ms)^```\w+\n(.*?)^```", section)
    acting = function.replace('print(state["output"])', 'open("acted", "w").close()')
    edit(project / "app/nodes.py", "def business_logic", f"{acting}\n\ndef business_logic")
    edit(
        project / "app/graph.py",
        '.edge("business_logic", END)',
        "\n        ".join(wiring.splitlines()),
    )
    assert_lints(project)

    scored = flow("eval", "cases.csv", cwd=project)
    assert (scored.returncode, (project / "acted").exists()) == (0, False), scored.stderr
    assert flow("run", "We loved it.", cwd=project).stdout == "positive\n"
    assert (project / "acted").exists()
