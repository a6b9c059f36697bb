import py_compile
from pathlib import Path

import pytest

from fanflow.dev.watch import Snapshot, is_part_of_flow

RELOAD = "app/nodes.py app/graph.yaml app/prompts/plan.md lib/x.py agents.yml .env pyproject.toml"
DO_NOT = """
    .flow/flow.db-wal .flow/artifacts/1/code.py .venv/lib/x.py env/lib/site-packages/x.py .git/index
    app/__pycache__/nodes.cpython-311.pyc app/.nodes.py.swp app/.#nodes.py app/nodes.py~
    app/cache.db tests/test_flow.py README.md results.json .env.example
"""


@pytest.mark.parametrize("path", [*RELOAD.split(), *DO_NOT.split()])
def test_only_the_flows_own_files_count(path):
    assert is_part_of_flow(Path(path)) == (path in RELOAD.split())


def test_a_save_by_renaming_is_seen_and_its_old_bytecode_dropped(tmp_path):
    root = tmp_path / ".hidden" / "tests"  # Only folders inside the project can rule a file out.
    root.mkdir(parents=True)
    (root / "nodes.py").write_text("x = 1")
    bytecode = Path(py_compile.compile(root / "nodes.py"))
    snapshot = Snapshot(root)

    (root / "nodes.tmp").write_text("x = 2")
    (root / "nodes.tmp").replace(root / "nodes.py")

    assert snapshot.update() == {Path("nodes.py")}
    assert snapshot.update() == set()
    assert not bytecode.exists()


def test_linked_folders_are_followed_even_in_a_circle(tmp_path):
    for name in ("project/app", "shared"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "project/app/shared").symlink_to(tmp_path / "shared")
    (tmp_path / "shared/back").symlink_to(tmp_path / "project")
    snapshot = Snapshot(tmp_path / "project")

    (tmp_path / "shared/prompt.md").write_text("Be brief.")

    assert snapshot.update() == {Path("app/shared/prompt.md")}
