import shutil
from pathlib import Path

import pytest

import fanflow
from fanflow.scaffold.catalog import TEMPLATE_ROOT
from tests.support.commands import flow
from tests.support.projects import edit


@pytest.mark.slow
def test_a_new_template_is_a_folder_and_needs_no_code(tmp_path):
    package = shutil.copytree(Path(fanflow.__file__).parent, tmp_path / "site" / "fanflow")
    templates = shutil.copytree(TEMPLATE_ROOT, package / "templates", dirs_exist_ok=True)
    manifest = (
        shutil.copytree(templates / "flow-parallel", templates / "flow-new") / "template.yaml"
    )
    edit(manifest, "position: 1", "position: 99\nmax_branches: 3")
    edit(manifest, "[agent_a, agent_b]", "[stats, echo]")

    def run(*args, cwd=tmp_path / "mine"):
        done = flow(*args, cwd=cwd, env={"PYTHONPATH": str(package.parent)})
        return done.stdout + done.stderr

    assert "flow-new" in run("templates", cwd=tmp_path)
    too_many = [f"--branch={name}" for name in "abcd"]
    assert "takes 1 to 3 branches" in run("mine", "-t", "new", "-y", *too_many, cwd=tmp_path)
    assert "Created" in run("mine", "-t", "new", "-y", cwd=tmp_path)
    assert "Added keywords" in run("branch", "add", "keywords", "-y")
    assert "BRANCH_LIMIT" in run("branch", "add", "fourth", "-y")
    assert not (tmp_path / "mine" / "template.yaml").exists()
    answer = run("run", "Cats sleep.")
    assert [line for line in answer.splitlines() if line.startswith("[")] == [
        "[stats]",
        "[echo]",
        "[keywords]",
    ]
