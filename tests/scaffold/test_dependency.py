"""Where a project gets fanflow, as it is created and updated. Installing is in test_installed."""

import csv
import hashlib
import io
import json
import re
import shutil
import tomllib
from base64 import urlsafe_b64encode
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement

from fanflow.errors import UsageError
from fanflow.scaffold import dependency as specs
from fanflow.scaffold.changes import Change, apply
from fanflow.scaffold.record import RECORD, read_record
from fanflow.scaffold.wheel import this_wheel
from tests.support.project_tests import run_tests_of
from tests.support.projects import (
    SPEC,
    VENDORED,
    WHEEL,
    create,
    edit,
    files_in,
    files_without_id,
    flow_here,
    released_project,
)

CHECKOUT = Path(__file__).parents[2]
COMMIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123", "requested_revision": "main"}}
OLD_WHEEL = "vendor/fanflow-0.1.0-py3-none-any.whl"
OWN_SOURCE = '[tool.uv.sources]\nmine = { path = "../mine" }\n'
TOOLS = ["mypy>=2.5,<3", "pytest>=9.2,<10", "ruff>=0.17,<0.18"]
SPEC_WITH_EVAL = "fanflow[eval] @ git+https://git.example/fanflow@v1"
VENDORED_WITH_EVAL = f"fanflow[eval] @ file:///${{PROJECT_ROOT}}/{WHEEL}"


def pyproject_of(project):
    return tomllib.loads((project / "pyproject.toml").read_text(encoding="utf-8-sig"))


def dev_group_of(project):
    return pyproject_of(project)["dependency-groups"]["dev"]


def named_in(project):
    """fanflow's requirement, and all of uv's sources."""
    table = pyproject_of(project)
    sources = table["tool"]["uv"].get("sources", {})
    return table["project"]["dependencies"][0], {name: s["path"] for name, s in sources.items()}


def update(project, *options):
    done = flow_here("update", "--force", *options, cwd=project)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def other_wheel(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with ZipFile(path, "w") as wheel:
        wheel.writestr("fanflow/__init__.py", "")
    return path


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    return create(tmp_path_factory.mktemp("made") / "my-flow", "--no-git")


@pytest.fixture
def project(untouched, tmp_path):
    return shutil.copytree(untouched, tmp_path / "my-flow")


@pytest.fixture
def released(tmp_path):
    """As the first release made it from a folder."""
    stored = (Path(__file__).parent / "records/format-1.json").read_text(encoding="utf-8")
    apply(tmp_path, [Change(RECORD, None, stored.replace(SPEC, "fanflow @ file:///gone").encode())])
    files = read_record(tmp_path).files
    apply(tmp_path, [Change(path, None, text.encode()) for path, text in files.items()])
    return tmp_path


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
        ('project.dependencies = ["fanflow @ file:///a", "x"]', '["fanflow @ NEW", "x"]'),
        ("project.dependencies = ['fanflow[a]@file:///a'] # 주석", '["fanflow[a] @ NEW"] # 주석'),
        ('project.dependencies = ["fanflow>=1,<2"]', '["fanflow @ NEW"]'),
        ('project.optional-dependencies.db = ["fanflow[a]==1"]', '["fanflow[a] @ NEW"]'),
        ('tool.uv.dev-dependencies = ["fanflow[a]==1"]', '["fanflow[a] @ NEW"]'),
        ('project.dependencies = ["fanflow-extra @ file:///a"]', None),
        ('project.description = "fanflow @ home"', None),
        ('tool.mine.words = ["fanflow @ home"]', None),
        ('# dependencies = ["fanflow @ file:///a"]', None),
    ],
)
def test_moving_the_requirement_changes_nothing_else(before, after):
    expected = f"{before.partition(' = ')[0]} = {after}" if after else before
    assert specs.with_requirement(before.encode(), "fanflow @ NEW").decode() == expected


def test_no_file_holds_a_path_of_this_machine(project, untouched):
    wheel = ZipFile(project / WHEEL)
    contents = [*files_in(project).values(), *map(wheel.read, wheel.namelist())]

    assert named_in(project) == (VENDORED, {"fanflow": WHEEL})
    for path in (CHECKOUT, untouched.parent):
        assert not any(str(path).encode() in each for each in contents)


def test_the_wheel_has_the_code_and_the_templates_with_a_true_record():
    wheel = ZipFile(io.BytesIO(this_wheel().content))
    *names, record = wheel.namelist()
    rows = list(csv.reader(wheel.read(record).decode().splitlines()))

    for folder, prefix in (("src", ""), ("templates", "fanflow/templates/")):
        files = files_in(CHECKOUT / folder)
        assert {prefix + path for path in files if "__pycache__" not in path} < {*names}
    assert [name for name in names if "__pycache__" in name or "direct_url" in name] == []
    assert [row[0] for row in rows] == [*names, record]
    for name, digest, size in rows[:-1]:
        actual = urlsafe_b64encode(hashlib.sha256(wheel.read(name)).digest()).decode().rstrip("=")
        assert (digest, int(size)) == (f"sha256={actual}", len(wheel.read(name)))


def test_an_update_renews_the_wheel_only_if_it_differs(project):
    assert update(project) == "The project is up to date.\n"
    other_wheel(project / WHEEL)

    assert f" updated  {WHEEL}\n" in update(project)
    assert (project / WHEEL).read_bytes() == this_wheel().content


def test_a_lock_that_cannot_be_renewed_is_named_with_the_command(project, monkeypatch):
    other_wheel(project / WHEEL)
    (project / "uv.lock").touch()
    monkeypatch.setenv("UV", str(project / "no-uv"))
    assert "run `uv lock --upgrade-package fanflow`" in update(project)


def test_a_wheel_of_another_version_replaces_the_old_one(project, tmp_path):
    newer = other_wheel(tmp_path / "dist/fanflow-9.0-py3-none-any.whl")

    update(project, "--runtime-spec", newer)

    assert named_in(project)[1] == {"fanflow": f"vendor/{newer.name}"}
    assert files_in(project / "vendor") == {newer.name: newer.read_bytes()}


def test_the_last_releases_wheel_is_replaced_under_its_new_name(tmp_path):
    project = released_project(tmp_path, "1b372c0")
    other_wheel(project / OLD_WHEEL)

    update(project)

    assert named_in(project) == (VENDORED, {"fanflow": WHEEL})
    assert [f"vendor/{name}" for name in files_in(project / "vendor")] == [WHEEL]


def test_a_bare_name_follows_its_source_to_a_new_wheel_or_else_keeps_the_old_one(tmp_path):
    project = released_project(tmp_path, "1b372c0")
    other_wheel(project / OLD_WHEEL)
    edit(project / "pyproject.toml", f" @ {{root:uri}}/{OLD_WHEEL}", "")

    update(project)
    assert named_in(project) == ("fanflow", {"fanflow": WHEEL})
    assert dev_group_of(project) == [*TOOLS, VENDORED_WITH_EVAL]

    assert "by hand" in update(project, "--runtime-spec", SPEC)
    assert named_in(project) == ("fanflow", {"fanflow": WHEEL})
    assert [f"vendor/{name}" for name in files_in(project / "vendor")] == [WHEEL]


def assert_refused(project, *args, saying):
    before = files_in(project)
    done = flow_here(*args, cwd=project)
    assert (done.returncode, saying in done.stderr) == (2, True), done.stderr
    assert files_in(project) == before


@pytest.mark.parametrize("command", [("update", "--force"), ("new", "other", "--yes")])
def test_a_fanflow_older_than_the_templates_is_refused(project, tmp_path, command):
    wheel = other_wheel(tmp_path / OLD_WHEEL)
    (tmp_path / "vendor/pyproject.toml").write_text('[project]\nversion = "0.1.0"\n')
    specs = (wheel, f"../{OLD_WHEEL}", "../vendor", f"https://host/{OLD_WHEEL}", "fanflow==0.1.0")

    for spec in specs:
        assert_refused(project, *command, "--runtime-spec", spec, saying="0.1.0, which is too old")


def test_a_newer_wheel_is_not_replaced_by_an_older_one(project, tmp_path):
    update(project, "--runtime-spec", other_wheel(tmp_path / "fanflow-10.0-py3-none-any.whl"))
    older = other_wheel(tmp_path / "fanflow-9.0-py3-none-any.whl")

    for options in ((), ("--runtime-spec", older)):
        assert_refused(project, "update", "--force", *options, saying="has fanflow 10.0")


def test_a_copy_from_an_index_does_not_update_a_project_past_its_pin(released, monkeypatch):
    edit(released / "pyproject.toml", "fanflow @ file:///gone", "fanflow==0.1.0")
    monkeypatch.setattr("fanflow.scaffold.update.this_copy", lambda: None)
    assert_refused(released, "update", "--force", saying="give --runtime-spec")


def test_moving_to_git_and_back_gives_what_creation_would(project, untouched, tmp_path):
    update(project, "--runtime-spec", SPEC)
    assert files_without_id(project) == files_without_id(
        create(tmp_path / "a/my-flow", "--runtime-spec", SPEC)
    )

    update(project)
    assert files_in(project) == files_in(untouched)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("before", ["[tool.pytest", "[tool.ruff]", "[dependency-groups]"])
@pytest.mark.slow
def test_a_released_project_moves_over_with_its_extras_and_its_sources(released, before, ending):
    pyproject = released / "pyproject.toml"
    edit(pyproject, '"fanflow @', '"fanflow[postgres] @')
    edit(pyproject, before, f"{OWN_SOURCE}\n{before}")
    pyproject.write_text(pyproject.read_text(), newline=ending)

    update(released)

    sources = {"fanflow": WHEEL, "mine": "../mine"}
    assert named_in(released) == (VENDORED.replace(" @", "[postgres] @"), sources)
    assert pyproject.read_bytes().count(b"\n") == pyproject.read_bytes().count(ending.encode())
    assert not any(b"file:///gone" in each for each in files_in(released).values())
    assert update(released) == "The project is up to date.\n"

    update(released, "--runtime-spec", SPEC)
    assert named_in(released)[1] == {"mine": "../mine"}


def with_dotted_keys(project, line):
    """Replace `[tool.uv]` with a line under `[tool]`, in a place that the template leaves."""
    edit(project / "pyproject.toml", "[tool.uv]\npackage = false\n\n", "")
    edit(
        project / RECORD,
        '"[tool.uv]",\n      "package = false",',
        '"[tool.uv]",\n"package = true",',
    )
    edit(project / "pyproject.toml", "[build-system]", f"[tool]\n{line}\n\n[build-system]")


def test_sources_in_an_inline_table_gain_the_wheel(released):
    with_dotted_keys(released, 'uv.sources = { mine = { path = "../mine" } }  # Mine.')

    assert "by hand" not in update(released)
    assert named_in(released)[1] == {"mine": "../mine", "fanflow": WHEEL}
    assert "}  # Mine.\n" in (released / "pyproject.toml").read_text()


def test_sources_that_cannot_be_added_leave_the_file_valid_with_a_warning(released):
    with_dotted_keys(released, "uv.package = true")

    assert f'make the path of fanflow "{WHEEL}" by hand' in update(released)
    assert named_in(released) == (VENDORED, {})
    assert "uv" not in pyproject_of(released)


def test_a_pyproject_that_is_not_toml_stops_the_update_with_its_line(released):
    edit(released / "pyproject.toml", "[project]\n", "[project]\n<<<<<<< yours\n")
    before = files_in(released)

    done = flow_here("update", "--force", cwd=released)

    assert (done.returncode, files_in(released)) == (1, before)
    assert "line 2, column 1)\n  at pyproject.toml" in done.stderr


@pytest.mark.parametrize(
    ("typed", "in_dev_group"),
    [
        (SPEC, SPEC_WITH_EVAL),
        ("fanflow[postgres] @ https://host/f.whl", "fanflow[eval] @ https://host/f.whl"),
        ("fanflow[mcp] >= 0.2, <1", "fanflow[eval]>=0.2,<1"),
        ("a b", "fanflow[eval] @ file:///${PROJECT_ROOT}/../a%20b"),
    ],
)
def test_the_dev_group_has_the_extra_from_wherever_fanflow_comes(
    project, tmp_path, typed, in_dev_group
):
    (tmp_path / "a b").mkdir()
    (tmp_path / "a b/pyproject.toml").touch()
    assert dev_group_of(project) == [*TOOLS, VENDORED_WITH_EVAL]
    edit(project / "pyproject.toml", "dev = [\n", 'dev = [\n    "mine",\n')

    flow_here("new", "fresh", "--yes", "--runtime-spec", typed, cwd=tmp_path)
    update(project, "--runtime-spec", typed.replace("a b", "../a b"))

    assert dev_group_of(tmp_path / "fresh") == [*TOOLS, in_dev_group]
    assert dev_group_of(project) == ["mine", *TOOLS, in_dev_group]


@pytest.mark.parametrize("commit", ["9d5814c", "1b372c0"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('dev = [\n  "ruff",  # Lint.\n]\n', 'dev = [\n  "ruff",  # Lint.\n  "EXTRA",\n]\n'),
        ('dev = [{include-group = "a"}]\na = []\n', 'dev = [{include-group = "a"}, "EXTRA"]\n'),
        ("a = []\n", 'dev = ["EXTRA"]\n'),
        ('dev = ["fanflow[mcp, eval]==0.1"]\n', 'dev = ["fanflow[mcp, eval] @ git+'),
    ],
)
@pytest.mark.slow
def test_an_update_adds_the_extra_to_an_edited_dev_group(tmp_path, commit, before, after):
    pyproject = released_project(tmp_path, commit) / "pyproject.toml"
    edit(pyproject, re.search(r"dev = \[[^]]*]\n", pyproject.read_text())[0], before)

    assert "by hand" not in update(tmp_path, "--runtime-spec", SPEC)

    assert after.replace("EXTRA", SPEC_WITH_EVAL) in pyproject.read_text()
    assert pyproject.read_text().count("eval]") == 1


def test_an_extra_that_the_user_removed_stays_out(project):
    edit(project / "pyproject.toml", f'    "{VENDORED_WITH_EVAL}",\n', "")
    update(project, "--runtime-spec", SPEC)
    assert dev_group_of(project) == TOOLS


def test_a_copy_from_an_index_adds_the_extra_at_the_projects_own_pin(released, monkeypatch):
    monkeypatch.setattr("fanflow.scaffold.update.this_copy", lambda: None)
    edit(released / "pyproject.toml", "fanflow @ file:///gone", "fanflow==9.0")
    update(released)
    assert dev_group_of(released) == [*TOOLS, "fanflow[eval]==9.0"]


def test_beside_a_bare_name_the_extra_is_left_to_the_user(released):
    edit(released / "pyproject.toml", " @ file:///gone", "")

    said = update(released, "--runtime-spec", SPEC)

    assert f'add "{SPEC_WITH_EVAL}" to the dev group by hand' in said
    assert dev_group_of(released) == TOOLS


def test_a_relative_path_stays_relative_wherever_it_was_typed(tmp_path):
    wheel = other_wheel(tmp_path / "my libs/fanflow-1.0-py3-none-any.whl")
    typed = f"fanflow[mcp] @ my libs/{wheel.name}"
    flow_here("flows/p", "--yes", "--runtime-spec", typed, cwd=tmp_path)
    project = tmp_path / "flows/p"

    spec = f"fanflow[mcp] @ {{root:uri}}/../../my%20libs/{wheel.name}"
    assert named_in(project) == (spec, {"fanflow": f"../../my libs/{wheel.name}"})
    assert not (project / "vendor").exists()
    again = update(project / "app", "--runtime-spec", f"../../../my libs/{wheel.name}")
    assert again == "The project is up to date.\n"


def test_an_update_by_the_copy_at_that_relative_path_keeps_it(tmp_path):
    project = tmp_path / "p"
    flow_here(project, "--yes", "--runtime-spec", ".", cwd=CHECKOUT)

    assert update(project) == "The project is up to date.\n"
    assert (project / named_in(project)[1]["fanflow"]).resolve() == CHECKOUT


def test_a_wheel_of_something_else_is_refused(tmp_path):
    wheel = other_wheel(tmp_path / "other-1.0-py3-none-any.whl")
    done = flow_here("p", "--yes", "--runtime-spec", wheel, cwd=tmp_path)
    assert (done.returncode, "is not fanflow" in done.stderr) == (2, True)


@pytest.mark.slow
def test_the_members_of_a_workspace_share_one_wheel(tmp_path):
    earlier = create(tmp_path / "flows/earlier", "--package=earlier", "--no-git")
    table = '[tool.uv.workspace]\nmembers = ["flows/*"]\nexclude = ["flows/apart"]\n'
    (tmp_path / "pyproject.toml").write_text(table)
    later, apart, deeper = (create(tmp_path / "flows" / each) for each in ("b", "apart", "c/d"))
    update(earlier)

    shared, own = {"fanflow": f"../../{WHEEL}"}, {"fanflow": WHEEL}
    sources = [named_in(each)[1] for each in (earlier, later, apart, deeper)]
    assert sources == [shared, shared, own, own]
    assert [(each / WHEEL).exists() for each in (tmp_path, earlier, later)] == [True, False, False]
    assert not (later / ".git").exists()


def test_a_workspaces_old_wheel_goes_with_the_update_of_its_last_member(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["a", "b"]\n')
    old = other_wheel(tmp_path / OLD_WHEEL)
    first, last = (released_project(tmp_path / name, "1b372c0") for name in "ab")
    for path in (each / name for each in (first, last) for name in ("pyproject.toml", RECORD)):
        path.write_text(path.read_text().replace(OLD_WHEEL, f"../{OLD_WHEEL}"))

    assert f"{last} has another fanflow" in update(first)
    assert old.exists()
    assert "another fanflow" not in update(last)
    assert [*old.parent.iterdir()] == [tmp_path / WHEEL]


def test_a_new_member_leaves_the_workspaces_fanflow_as_it_is(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["p"]\n')
    before = other_wheel(tmp_path / WHEEL).read_bytes()

    done = flow_here("p", "--yes", cwd=tmp_path)

    assert (done.returncode, "`flow update` renews it" in done.stderr) == (0, True)
    assert (tmp_path / WHEEL).read_bytes() == before


def test_a_member_with_a_repository_or_anothers_package_is_warned_of(tmp_path):
    earlier = create(tmp_path / "a")
    (tmp_path / "pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["a", "b", "c"]\n')

    assert "remove its .git" in update(earlier)
    assert flow_here("b", "--yes", "--package=own", cwd=tmp_path).stderr == ""
    assert f"{earlier} has a package `app` too" in flow_here("c", "--yes", cwd=tmp_path).stderr


OWN_TEST = """

@pytest.mark.parametrize("reply", ["mine"])
def test_mine(reply: str) -> None:
    with fake_agents(default=reply):
        assert reply in ask(QUESTION)["output_text"]
"""


@pytest.mark.slow
def test_what_was_added_to_the_end_of_a_released_projects_files_stays_and_works(released):
    added = {
        ".gitignore": "data/\n",
        ".dockerignore": "*.log\n",
        "pyproject.toml": "\n[tool.coverage.run]\nbranch = true\n",
        "tests/test_flow.py": OWN_TEST,
    }
    for path, text in added.items():
        (released / path).write_text((released / path).read_text() + text)

    update(released)

    assert [path for path, text in added.items() if text not in (released / path).read_text()] == []
    assert named_in(released) == (VENDORED, {"fanflow": WHEEL})
    [(status, report)] = run_tests_of([released])
    assert (status, "test_mine[mine] PASSED" in report) == (0, True), report
