"""fanflow installed outside the checkout. These need uv and the package index."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.support.projects import commit, git

pytestmark = [pytest.mark.services, pytest.mark.timeout(900)]

CHECKOUT = Path(__file__).parents[2]


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for name in ("src", "templates"):
        shutil.copytree(CHECKOUT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, copy)
    return copy


def install(requirement, folder):
    run("uv", "venv", folder, cwd=folder.parent)
    run("uv", "pip", "install", "--python", folder, requirement, cwd=folder.parent)
    return folder / "bin/flow"


def requirement_of(project):
    return tomllib.loads((project / "pyproject.toml").read_text())["project"]["dependencies"][0]


def assert_installs_and_answers(project):
    answer = run("uv", "run", "flow", "run", "Cats sleep.", cwd=project)
    assert answer.startswith("[agent_a]\nSummary: Cats sleep.\n\n---\n\n[agent_b]\nKeywords: ")
    assert "3 passed" in run("uv", "run", "pytest", cwd=project)


def test_from_a_wheel(source, tmp_path):
    run("uv", "build", "--out-dir", tmp_path / "my dist", cwd=source)
    shutil.rmtree(source)
    [wheel] = (tmp_path / "my dist").glob("*.whl")
    flow = install(wheel, tmp_path / "tool")

    said = run(flow, "fanflow", "--description", 'Two "lines"\nof text 🎉', "--yes", cwd=tmp_path)

    project = tmp_path / "fanflow"
    assert "local path" in said
    assert requirement_of(project) == f"fanflow @ {wheel.as_uri()}"
    assert_installs_and_answers(project)
    for check in (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]):
        run("uv", "run", *check, cwd=project)
    run("uv", "build", cwd=project)


def test_from_a_git_url_and_then_updated_from_a_later_commit(source, tmp_path):
    def install_head(name):
        head = git("rev-parse", "HEAD", cwd=commit(source)).strip()
        url = f"git+{source.as_uri()}"
        return install(url, tmp_path / name), f"fanflow @ {url}@{head}"

    project = tmp_path / "시장조사"
    flow, pinned = install_head("first")
    run(flow, project.name, "--template", "flow-parallel", "--yes", cwd=tmp_path)
    assert requirement_of(project) == pinned
    assert_installs_and_answers(project)

    (source / "templates/_shared/project/NEWS.md.jinja").write_text("News.\n")
    flow, pinned = install_head("second")
    run(flow, "update", cwd=commit(project))
    assert requirement_of(project) == pinned
    assert (project / "NEWS.md").read_text() == "News.\n"
    assert_installs_and_answers(project)
