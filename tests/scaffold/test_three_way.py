"""The three-way merge of one file."""

import random

import pytest

from fanflow.scaffold.three_way.files import merge_files
from fanflow.scaffold.three_way.sides import Rules


def merged(yours, base, theirs, path="app/a.py"):
    """The merged text, or the places of the conflicts."""
    files = ({path: each.encode()} for each in (base, theirs))
    result = merge_files(lambda _: yours.encode(), *files, Rules())
    text = result.changes[0].after.decode() if result.changes else yours
    return [each.at for each in result.conflicts] or text


@pytest.mark.parametrize(
    ("yours", "base", "theirs", "result"),
    [
        ("A\nb\n", "a\nb\n", "a\nB\n", "A\nB\n"),
        ("a\nyours\n", "a\n", "a\ntheirs\n", "a\ntheirs\nyours\n"),
        ("a\r\nb\r\nC", "a\nb\nc\n", "A\nb\nc\n", "A\r\nb\r\nC"),
        ("new\na\nyours\nb\n", "a\nb\n", "a\ntheirs\nb\n", ["notes:3"]),
        ("A\nnew\nb\n", "a\nb\n", "a\nnew\nb\n", ["notes:1"]),
    ],
)
def test_text_is_merged_by_lines(yours, base, theirs, result):
    assert merged(yours, base, theirs, "notes") == result


def test_changes_to_different_lines_are_all_taken():
    chance = random.Random(0)
    for _ in range(200):
        base = [f"line {n}\n" for n in range(8)]
        new = [chance.choice(["", f"new {n}\n", f"new {n}\nmore {n}\n"]) for n in range(8)]
        owners = chance.choices(["yours", "theirs", "neither"], k=8)

        def text(*sides, base=base, new=new, owners=owners):
            return "".join(
                n if o in sides else b for b, n, o in zip(base, new, owners, strict=True)
            )

        assert merged(text("yours"), text(), text("theirs"), "notes") == text("yours", "theirs")


@pytest.mark.parametrize(
    ("yours", "base", "theirs", "result"),
    [
        ("X = f(a=1, y='é')\n", "X = f(a=1)\n", "X = f(t=2)\n", "X = f(t=2, y='é')\n"),
        (
            "X = f(\n    a=1,  # Why.\n)\n",
            "X = f(a=1)\n",
            "X = f(a=1, t=2)\n",
            "X = f(\n    a=1,  # Why.\n    t=2,\n)\n",
        ),
        (
            "X = f(\n    # Above.\n    a=1,  # After.\n    b=2,\n)\n",
            "X = f(a=1, b=2)\n",
            "X = f(b=2)\n",
            "X = f(\n    # Above.\n    # After.\n    b=2,\n)\n",
        ),
        (
            "X = f(\n    a=1,\n    b=2,  # Why.\n)\n",
            "X = f(a=1, b=2)\n",
            "X = f(a=1)\n",
            "X = f(\n    # Why.\n    a=1,\n)\n",
        ),
        ("X = f(\n    a=1,  # Why.\n)\n", "X = f(a=1)\n", "X = f()\n", ["app/a.py:1"]),
        ("X = {1: 2, 3: 4}\n", "X = {1: 2}\n", "X = {1: 5}\n", "X = {1: 5, 3: 4}\n"),
        ("X = g(a=1)\n", "X = f(a=1)\n", "X = f(a=1, t=2)\n", ["app/a.py:1"]),
        ("X = f(**a)\n", "X = f()\n", "X = f(t=2)\n", ["app/a.py:1"]),
        ("X = 'a'\n", 'X = "a"\n', 'X = "b"\n', 'X = "b"\n'),
        ("A = 1\nB = A\n", "A = 1\n", "C = 2\n", "C = 2\nA = 1\nB = A\n"),
        ("", "A = 1\n", "A = 2\n", ""),
        (
            "print()\nfrom m import a\n\nB = a\n",
            "from m import a\n\nB = a\n",
            "from m import a\n\nA = a\nB = a\n",
            "print()\nfrom m import a\n\nA = a\nB = a\n",
        ),
        (
            "from m import a  # Why.\n\nA = a\n",
            "from m import a\n\nA = a\n",
            "from m import b\n\nA = b\n",
            "# Why.\nfrom m import b\n\nA = b\n",
        ),
        (
            "from m import A\n\nB = A\n",
            "A = 1\nB = A\n",
            "A = 2\nB = A\nC = 3\n",
            "from m import A\n\nB = A\nC = 3\n",
        ),
        (
            "B = 2\n# Old.\n# Mine.\nA = 1\n",
            "B = 2\n# Old.\nA = 1\n",
            "B = 2\n",
            "B = 2\n# Mine.\n",
        ),
        (
            "import os\nimport sys\n\nA = os.sep\nB = sys.path\n",
            "import os\n\nA = os.sep\n",
            "from app import c\n\nA = c\n",
            "import sys\n\nfrom app import c\n\nA = c\nB = sys.path\n",
        ),
        (
            "import own\nfrom m import a\n\nA = a\n",
            "from m import a\n\nA = a\n",
            "from m import B, a\n\nA = a(B)\n",
            "import own\nfrom m import B, a\n\nA = a(B)\n",
        ),
        (
            "def f():\n    a = 1\n    print(a)\n    return 0\n",
            "def f():\n    a = 1\n    return 0\n",
            "def f():\n    b = 1\n    return 0\n",
            ["app/a.py:1"],
        ),
        ("A = (\nB = 1\n", "A = 0\nB = 1\n", "A = 0\nB = 2\n", "A = (\nB = 2\n"),
    ],
)
def test_python_is_merged_by_definitions_and_arguments(yours, base, theirs, result):
    assert merged(yours, base, theirs) == result


@pytest.mark.parametrize(
    ("yours", "theirs", "result"),
    [
        ('d = ["a", "y"]\n', 'd = ["a", "t"]\n', 'd = ["a", "t", "y"]\n'),
        ('d = ["a>1"]\n', 'd = ["a>2"]\n', ["pyproject.toml:1"]),
    ],
)
def test_pyproject_is_merged_by_its_data(yours, theirs, result):
    assert merged(yours, 'd = ["a"]\n', theirs, "pyproject.toml") == result
