"""Imports run one way."""

import ast
from pathlib import Path

import pytest

import fanflow

PACKAGE = Path(fanflow.__file__).parent
LEAVES = {
    "attempt",
    "errors",
    "events",
    "log",
    "project",
    "providers",
    "settings",
    "threads",
    "urls",
}
RUNTIME = {"graph", "state", "engine", "calls"}
MAY_IMPORT = {
    "cli": {"scaffold", "dev", "server", "runs", "graphfile", *RUNTIME},
    "scaffold": {"graphfile", "graph"},
    "dev": {"server", "runs", "graphfile", *RUNTIME},
    "server": {"runs", *RUNTIME},
    "runs": RUNTIME,
    "graphfile": RUNTIME,
    "testing": RUNTIME,
    "calls": {"graph", "state"},
    "engine": {"graph", "state"},
    "state": {"graph"},
    "graph": {"state"},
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
