"""fanflow installed outside the checkout. These need uv and the package index."""

import re
import shutil
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml

from tests.support.callers import answer_of
from tests.support.installing import CHECKOUT, copy_of_checkout, install, run, serving
from tests.support.projects import WHEEL, commit, create, edit, files_in, git

pytestmark = [pytest.mark.services, pytest.mark.timeout(900)]

ANSWER = "[agent_a]\nSummary: Cats sleep.\n\n---\n\n[agent_b]\nKeywords: "


@pytest.fixture
def source(tmp_path):
    return copy_of_checkout(tmp_path / "first/source")


def requirement_of(project):
    return tomllib.loads((project / "pyproject.toml").read_text())["project"]["dependencies"][0]


def assert_installs_and_answers(project):
    assert run("uv", "run", "flow", "run", "Cats sleep.", cwd=project).startswith(ANSWER)
    assert "3 passed" in run("uv", "run", "pytest", cwd=project)
    assert_evaluates(project, "uv", "run", "flow")


def assert_evaluates(project, *flow):
    with TemporaryDirectory() as folder:
        cases = Path(folder, "cases.csv")
        cases.write_text("input,expected\nCats sleep.,cats\n")
        assert "agent_b" in run(*flow, "eval", cases, cwd=project)


def test_without_its_dev_group_a_project_is_light_and_can_be_grown_and_updated(tmp_path):
    project = create(tmp_path / "p")
    run("uv", "sync", "--no-dev", cwd=project)

    files = [path for path in (project / ".venv").rglob("*") if path.suffix != ".pyc"]
    assert sum(path.lstat().st_size for path in files if not path.is_dir()) <= 120_000_000
    assert [*project.glob(".venv/lib/*/site-packages/fanflow")]
    assert [path for path in files if path.name in ("numpy", "scipy")] == []
    flow = project / ".venv/bin/flow"
    assert run(flow, "run", "Cats sleep.", cwd=project).startswith(ANSWER)
    run(flow, "branch", "add", "web", "--provider", "openai", cwd=project)
    run(flow, "update", "--force", cwd=project)
    run(flow, "new", "other", "--yes", cwd=tmp_path)


def test_from_a_wheel(source, tmp_path):
    run("uv", "build", "--out-dir", tmp_path / "my dist", cwd=source)
    shutil.rmtree(source)
    [wheel] = (tmp_path / "my dist").glob("*.whl")
    flow = install(wheel, tmp_path / "tool")
    wheel.unlink()

    run(flow, "fanflow", "--description", 'Two "lines"\nof text 🎉', "--yes", cwd=tmp_path)

    project = tmp_path / "fanflow"
    assert_installs_and_answers(project)
    assert run("uv", "run", "flow", "update", cwd=commit(project)) == "The project is up to date.\n"
    run("uv", "build", cwd=project)


def test_by_the_readmes_command_it_is_pushed_and_then_cloned_with_all_else_gone(source, tmp_path):
    [command] = re.findall(r"python -m uv (tool run .*)", (CHECKOUT / "README.md").read_text())
    run("sh", "-c", f"uv {command}", cwd=commit(source))
    made = source / "my-flow"
    assert_installs_and_answers(made)
    git("clone", "--bare", commit_here(made), tmp_path / "bare.git", cwd=tmp_path)
    shutil.rmtree(tmp_path / "first")
    with_uv, with_pip = (tmp_path / "a mate's" / name for name in ("uv", "pip"))
    for clone in (with_uv, with_pip):
        git("clone", tmp_path / "bare.git", clone, cwd=tmp_path)

    assert "uv.lock" in files_in(with_uv)
    assert not any(str(tmp_path).encode() in each for each in files_in(with_uv).values())
    workflow = yaml.safe_load((with_uv / ".github/workflows/flow.yml").read_bytes())
    for step in workflow["jobs"]["check"]["steps"]:
        run("sh", "-c", step.get("run", ""), cwd=with_uv, UV_LOCKED="1")
    with serving("uv", "run", "flow", "serve", cwd=with_uv) as caller:
        assert answer_of(caller.send("Cats sleep.")).startswith(ANSWER)
    assert git("status", "--short", cwd=with_uv) == ""

    [command] = re.findall(r"`(pip install .*?)`", (with_pip / "README.md").read_text())
    run(sys.executable, "-m", "venv", ".venv", cwd=with_pip)
    said = run("sh", "-c", f". .venv/bin/activate && {command} && pytest", cwd=with_pip)
    assert "3 passed" in said
    assert run(".venv/bin/flow", "run", "Cats sleep.", cwd=with_pip).startswith(ANSWER)
    assert_evaluates(with_pip, ".venv/bin/flow")


def commit_here(project):
    """In the repository that it was given."""
    assert git("rev-parse", "--show-toplevel", cwd=project).strip() == str(project)
    return commit(project)


def test_the_workflow_passes_actionlint(tmp_path, service):
    assert run(service("actionlint"), "-verbose", cwd=create(tmp_path / "p")) == ""


def test_an_update_renews_the_wheel_and_the_lock_here_and_in_a_clone(source, tmp_path):
    def mark_in(folder):
        code = "import fanflow; print(vars(fanflow).get('MARK'))"
        return run("uv", "run", "--locked", "python", "-c", code, cwd=folder).strip()

    project, clone = create(tmp_path / "p"), tmp_path / "clone"
    run("uv", "sync", cwd=project)
    git("clone", commit(project), clone, cwd=tmp_path)
    assert mark_in(clone) == "None"
    edit(source / "src/fanflow/__init__.py", "__all__ =", "MARK = 2\n__all__ =")

    run(install(source, tmp_path / "newer"), "update", cwd=project)
    git("pull", "--ff-only", commit(project), cwd=clone)

    assert (mark_in(project), mark_in(clone)) == ("2", "2")


@pytest.mark.parametrize("is_relative", [True, False])
def test_a_folder_that_is_given_is_named_by_its_relative_path_or_built(source, is_relative):
    home = source.parent
    flow = install(source, home.parent / "tool")
    run(flow, "p", "--yes", "--runtime-spec", "source" if is_relative else source, cwd=home)
    moved = home.rename(home.with_name("moved"))

    assert (moved / "p" / WHEEL).exists() != is_relative
    assert_installs_and_answers(moved / "p")
    assert str(moved) not in (moved / "p/uv.lock").read_text()


BOTH = """
import asyncio
from billing.graph import build_graph as billing
from fanflow import Settings
from support.graph import build_graph as support

for build in (billing, support):
    print(*asyncio.run(build(Settings()).ask("Cats sleep."))["output_data"]["results"])
"""
WORKSPACE = """
[project]
name = "shop"
version = "1"
requires-python = ">=3.11"
dependencies = ["billing-flow", "support-flow"]

[tool.uv]
workspace.members = ["flows/*"]
sources = { billing-flow.workspace = true, support-flow.workspace = true }
"""


def test_two_flows_of_one_workspace_are_libraries(tmp_path):
    (tmp_path / "pyproject.toml").write_text(WORKSPACE)
    billing = create(tmp_path / "flows/billing", "--package=billing")
    create(tmp_path / "flows/support", "--package=support", "--branch=echo", "--branch=stats")

    assert run("uv", "run", "python", "-c", BOTH, cwd=tmp_path) == "agent_a agent_b\necho stats\n"
    assert_installs_and_answers(billing)
    together = ["uv", "run", "--all-packages", "pytest", "--import-mode=importlib"]
    assert "6 passed" in run(*together, cwd=tmp_path)


def test_from_a_git_url_and_then_updated_from_a_later_commit(source, tmp_path):
    def install_head(name):
        head = git("rev-parse", "HEAD", cwd=commit(source)).strip()
        url = f"git+{source.as_uri()}"
        return install(url, tmp_path / name), f"fanflow @ {url}@{head}"

    project = tmp_path / "시장조사"
    flow, pinned = install_head("older")
    run(flow, project.name, "--template", "flow-parallel", "--yes", cwd=tmp_path)
    assert requirement_of(project) == pinned
    assert_installs_and_answers(project)

    (source / "templates/_shared/project/NEWS.md.jinja").write_text("News.\n")
    flow, pinned = install_head("newer")
    run(flow, "update", cwd=commit(project))
    assert requirement_of(project) == pinned
    assert (project / "NEWS.md").read_text() == "News.\n"
    assert_installs_and_answers(project)
