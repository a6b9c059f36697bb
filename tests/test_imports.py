"""Imports run one way."""

import ast
from pathlib import Path

import pytest

import fanflow

PACKAGE = Path(fanflow.__file__).parent
LEAVES = {"errors", "project", "settings", "threads"}
MAY_IMPORT = {
    "cli": {"scaffold", "dev", "server", "spec", "agents", "graph"},
    "scaffold": {"spec", "graph"},
    "dev": {"server", "spec", "agents", "graph"},
    "server": {"spec", "agents", "graph"},
    "spec": {"agents", "graph"},
    "testing": {"agents", "graph"},
    "agents": {"graph"},
    "graph": set(),
    **{leaf: set() for leaf in sorted(LEAVES)},
}


def parts_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("fanflow."))


def test_every_part_has_its_place():
    parts = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {part.removesuffix(".py") for part in parts} == {*MAY_IMPORT, "__init__", "__main__"}


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_those_below_it(part):
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        assert set(parts_imported_by(path)) <= {part, *LEAVES, *MAY_IMPORT[part]}, path
