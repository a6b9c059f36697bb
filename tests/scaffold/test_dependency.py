import json

import pytest
from packaging.requirements import Requirement

from fanflow.errors import UsageError
from fanflow.scaffold import dependency as specs

COMMIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123", "requested_revision": "main"}}


@pytest.mark.parametrize(
    ("origin", "url", "local"),
    [
        ({"url": "file:///a%20b/c", "dir_info": {"editable": True}}, "file:///a%20b/c", True),
        ({"url": "file:///dist/f.whl", "archive_info": {}}, "file:///dist/f.whl", True),
        ({"url": "file:///repo", **COMMIT}, "git+file:///repo@abc123", True),
        ({"url": "https://host/f.git", **COMMIT}, "git+https://host/f.git@abc123", False),
        ({"url": "https://me:pw@host/f", **COMMIT}, "git+https://host/f@abc123", False),
        ({"url": "ssh://git@host/f", **COMMIT}, "git+ssh://git@host/f@abc123", False),
        ({"url": "https://host/f.whl?sig=pw", "archive_info": {}}, "https://host/f.whl", False),
        (
            {"url": "https://host/all", "subdirectory": "f", **COMMIT},
            "git+https://host/all@abc123#subdirectory=f",
            False,
        ),
    ],
)
def test_a_project_gets_fanflow_from_where_this_copy_came(origin, url, local):
    spec = specs.requirement_for(json.dumps(origin))
    assert (Requirement(spec).name, Requirement(spec).url) == ("fanflow", url)
    assert specs.is_local(spec) == local


@pytest.mark.parametrize(
    ("typed", "spec"),
    [
        ("git+https://host/f@v1", "fanflow @ git+https://host/f@v1"),
        ("git+https://host:8443/f@v1", "fanflow @ git+https://host:8443/f@v1"),
        ("https://host/f.git@v1", "fanflow @ git+https://host/f.git@v1"),
        ("git+ssh://git@host/f@v1", "fanflow @ git+ssh://git@host/f@v1"),
        ("fanflow[postgres]@https://host/f.whl", "fanflow[postgres] @ https://host/f.whl"),
        ("fanflow >= 1.2, <2", "fanflow>=1.2,<2"),
    ],
)
def test_a_typed_spec_overrides(typed, spec):
    assert specs.runtime_spec(typed) == spec


def test_a_typed_path_becomes_a_url(tmp_path, monkeypatch):
    (tmp_path / "a b.whl").touch()
    monkeypatch.chdir(tmp_path)
    assert specs.runtime_spec("./a b.whl") == "fanflow @ {root:uri}/a%20b.whl"
    assert specs.runtime_spec(f"{tmp_path}/a b.whl") == f"fanflow @ {tmp_path.as_uri()}/a%20b.whl"


@pytest.mark.parametrize(
    "typed",
    [
        "fanflow",
        "fanflow[postgres]",
        "",
        "missing.whl",
        "x" * 5000,
        "git+https://me:s3cret@host/f",
        "git+ssh://me:s3cret@host/f",
    ],
    ids=lambda typed: typed[:30],
)
def test_the_bare_name_a_missing_path_and_a_secret_are_refused(typed, tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="--runtime-spec") as refusal:
        specs.runtime_spec(typed)
    assert "s3cret" not in str(refusal.value.problems)


def test_a_copy_of_unknown_origin_asks_for_the_option(monkeypatch):
    monkeypatch.setattr(specs, "this_copy", lambda: None)
    with pytest.raises(UsageError) as refusal:
        specs.runtime_spec(None)
    assert "--runtime-spec" in refusal.value.hint


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('["fanflow @ file:///a", "x"]', '["fanflow @ NEW", "x"]'),
        ("  'fanflow[postgres]@file:///a', # 주석\r\n", '  "fanflow[postgres] @ NEW", # 주석\r\n'),
        ('["fanflow>=1,<2"]', '["fanflow @ NEW"]'),
        ('["fanflow-extra @ file:///a"]', None),
        ('description = "fanflow @ home"', None),
        ('description = "use \\"fanflow @ home\\""', None),
    ],
)
def test_moving_the_requirement_changes_nothing_else(before, after):
    assert specs.with_requirement(before.encode(), "fanflow @ NEW").decode() == (after or before)
