import shutil

import pytest

from fanflow.scaffold import render
from tests.support.projects import SPEC, VENDORED, commit, create, edit, files_in, flow_here


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    return create(tmp_path_factory.mktemp("old") / "my-flow", "--runtime-spec", SPEC, "--no-git")


@pytest.fixture
def project(untouched, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    return shutil.copytree(untouched, tmp_path / "my-flow")


def assert_refused(project, reason):
    before = files_in(project)
    done = flow_here("update", cwd=project)
    assert done.returncode == 1
    assert reason in done.stderr
    assert "--force" in done.stderr
    assert files_in(project) == before


def test_from_any_folder_it_moves_the_reference_to_this_copy_once(project):
    done = flow_here("update", cwd=commit(project) / "app")
    assert (done.returncode, " updated  pyproject.toml\n" in done.stdout) == (0, True)
    assert VENDORED in (project / "pyproject.toml").read_text()

    again = flow_here("update", cwd=commit(project))
    assert (again.returncode, again.stdout) == (0, "The project is up to date.\n")


def test_outside_git_it_refuses_unless_forced(project):
    assert_refused(project, "not in git")
    done = flow_here(
        "update", "--force", "--runtime-spec", "https://git.example/f.git", cwd=project
    )
    assert done.returncode == 0
    assert "git+https://git.example/f.git" in (project / "pyproject.toml").read_text()


def test_it_refuses_to_run_over_uncommitted_changes(project):
    edit(commit(project) / "app/config.py", "demo:summary", "demo:echo")
    assert_refused(project, "app/config.py")


def test_it_refuses_a_project_that_git_ignores(project):
    (project.parent / ".gitignore").write_text("my-flow/\n")
    commit(project.parent)
    assert_refused(project, "uncommitted")


def test_changes_elsewhere_in_the_repository_do_not_matter(project):
    (commit(project.parent) / "notes.txt").touch()
    assert flow_here("update", cwd=project).returncode == 0


def test_a_dry_run_shows_the_diff_and_needs_no_git(project):
    before = files_in(project)
    done = flow_here("update", "--dry-run", cwd=project)
    assert done.returncode == 0
    assert f'-    "{SPEC}",\n+    "{VENDORED}",' in done.stdout
    assert "Binary file vendor/fanflow-" in done.stdout
    assert files_in(project) == before


def test_a_conflict_exits_with_1_and_the_rest_is_updated(project, tmp_path, monkeypatch):
    newer = shutil.copytree(render.TEMPLATE_ROOT, tmp_path / "templates")
    monkeypatch.setattr(render, "TEMPLATE_ROOT", newer)
    edit(newer / "_shared/project/Dockerfile.jinja", "3.13", "3.14")
    edit(project / "Dockerfile", "3.13", "3.12")

    done = flow_here("update", "--runtime-spec", f"{SPEC}.1", cwd=commit(project))

    assert done.returncode == 1
    assert done.stdout == "conflict  Dockerfile\n updated  pyproject.toml\n"
    assert "same lines of Dockerfile" in done.stderr


def test_without_git_it_says_so(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project))
    done = flow_here("update", cwd=project)
    assert (done.returncode, "install git" in done.stderr) == (1, True)
