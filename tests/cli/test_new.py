import ast
import os
import tomllib

import pytest

from fanflow.project import NEW_ID_PREFIX
from fanflow.scaffold.changes import Change, apply
from fanflow.scaffold.record import read_record
from tests.support.commands import flow
from tests.support.projects import SPEC, WHEEL, create, files_in, flow_here, git

LAYOUT = f""".dockerignore .env.example .fanflow.json .github/workflows/flow.yml .gitignore
AGENTS.md Dockerfile README.md app/__init__.py app/agent_card.py app/config.py app/graph.py
app/nodes.py main.py pyproject.toml tests/test_flow.py {WHEEL}"""


def metadata(project):
    return tomllib.loads((project / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def card(project):
    call = ast.parse((project / "app/agent_card.py").read_bytes()).body[-1].value
    return {each.arg: getattr(each.value, "value", None) for each in call.keywords}


def test_it_makes_the_layout_and_says_what_comes_next(tmp_path):
    done = flow_here("--yes", cwd=tmp_path)

    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(files_in(tmp_path / "my-flow")) == LAYOUT.split()
    assert "cd my-flow\n  uv run flow run" in done.stdout
    assert done.stdout.endswith("Put your own agents in their place in app/config.py.\n")


@pytest.mark.parametrize(
    ("typed", "name", "package", "cd"),
    [
        ("my-flow/", "my-flow", "my-flow", "cd my-flow"),
        ("a/b/c", "c", "c-flow", "cd a/b/c"),
        ("class", "class", "class-flow", "cd class"),
        ("3way", "3way", "3way-flow", "cd 3way"),
        ("My Flow", "My Flow", "my-flow", "cd 'My Flow'"),
        ("시장조사", "시장조사", "my-flow", "cd '시장조사'"),
        ("fanflow", "fanflow", "fanflow-flow", "cd fanflow"),
        ('./-{{ x }} "[b]"', '-{{ x }} "[b]"', "x-b-flow", "cd './-{{ x }} \"[b]\"'"),
        (os.fsdecode(b"caf\xe9"), "caf\ufffd", "caf-flow", "cd "),
    ],
    ids=ascii,
)
@pytest.mark.slow
def test_any_name_that_can_be_a_folder_works(typed, name, package, cd, tmp_path):
    done = flow_here(typed, "--yes", cwd=tmp_path)

    assert cd in done.stdout
    assert metadata(tmp_path / typed)["name"] == package
    assert card(tmp_path / typed)["name"] == name


def test_the_current_folder_works_with_only_a_repository_in_it(tmp_path):
    git("init", "here", cwd=tmp_path)
    done = flow_here(".", "--yes", cwd=tmp_path / "here")

    assert "cd " not in done.stdout
    assert metadata(tmp_path / "here")["name"] == "here-flow"
    assert "?? app/" in git("status", "--short", cwd=tmp_path / "here")


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("used", "already has files"),
        ("new/../used", "already has files"),
        ("used/.notes", "Not a directory"),
        ("used/.notes/below", "Not a directory"),
        ("x" * 300, "too long"),
        ("loop", "symbolic links"),
    ],
    ids=lambda each: each[:20],
)
def test_a_place_that_is_taken_or_impossible_is_refused_untouched(typed, reason, tmp_path):
    (tmp_path / "used").mkdir()
    (tmp_path / "used/.notes").write_text("mine")
    (tmp_path / "loop").symlink_to("loop")

    done = flow_here(typed, "--yes", cwd=tmp_path)

    assert (done.returncode, done.stdout) == (1, "")
    assert reason in done.stderr
    assert files_in(tmp_path) == {"used/.notes": b"mine"}


def test_each_project_gets_an_id_of_its_own(tmp_path):
    one, other = (card(create(tmp_path / each / "my-flow"))["id"] for each in "ab")
    assert one != other
    assert one.startswith(NEW_ID_PREFIX)


def test_a_description_stays_text_in_every_file(tmp_path):
    text = 'Say "hi", it\'s {x} {{ 7*7 }} {% raw %} C:\\new\\u1234\n""" 시장 🎉 👩‍💻 \\'
    project = create(tmp_path / "p", "--description", text)

    assert metadata(project)["description"] == text
    assert card(project)["description"] == text
    assert text in (project / "README.md").read_text(encoding="utf-8")
    assert read_record(project).answers.description == text


@pytest.mark.parametrize(
    ("provider", "set_up"),
    [("ollama", "ollama pull tiny"), ("openai", "OPENAI_API_KEY"), ("anthropic", "ANTHROPIC_API")],
)
def test_a_local_project_gets_its_providers_package(provider, set_up, tmp_path):
    options = ["--runtime-source", "local", "--provider", provider, "--model", "tiny"]
    done = flow_here("p", "-y", *options, "--runtime-spec", SPEC, cwd=tmp_path)

    fanflow, package = metadata(tmp_path / "p")["dependencies"]
    assert (fanflow, package.partition(">")[0]) == (SPEC, f"langchain-{provider}")
    assert set_up in done.stdout
    assert "placeholders" not in done.stdout
    assert not (tmp_path / "p/vendor").exists()


def test_a_registry_id_names_the_setting_that_it_needs(tmp_path):
    done = flow_here("p", "-y", "--branch", "a=team/web", "--branch", "b", cwd=tmp_path)
    assert "To look up team/web, set FLOW_REGISTRY_HOST" in done.stdout


@pytest.mark.parametrize(
    ("args", "words"),
    [((), "--yes"), (("p",), "--yes"), (("p", "-t", "flow-paralel"), '"flow-parallel"?')],
)
def test_wrong_usage_exits_with_2_and_makes_nothing(args, words, tmp_path):
    done = flow_here(*args, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_dry_run_lists_the_files_and_makes_none(tmp_path):
    done = flow_here("a/p", "--dry-run", cwd=tmp_path)
    assert done.stdout.split()[2:] == [f"a/p/{path}" for path in LAYOUT.split()]
    assert list(tmp_path.iterdir()) == []


def test_a_console_that_cannot_show_the_name_does_not_crash(tmp_path):
    done = flow("시장조사 🎉", "--yes", cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, "")
    assert card(tmp_path / "시장조사 🎉")["name"] == "시장조사 🎉"


def test_models_that_share_a_key_are_named_in_one_note(tmp_path):
    branches = ["--branch=a=openai:mini", "--branch=b=openai:maxi", "--branch=c=ollama:tiny"]
    done = flow_here("new", "mixed", "--yes", *branches, cwd=tmp_path)
    said = done.stdout + done.stderr
    assert "it needs the models mini, maxi: copy .env.example" in said
    assert "it needs the model tiny: " in said


def repository_of(folder):
    return git("rev-parse", "--show-toplevel", cwd=folder).strip()


def test_it_is_a_repository_unless_it_is_in_one_that_would_keep_it(tmp_path):
    git("init", "outer", cwd=tmp_path)
    (tmp_path / "outer/.gitignore").write_text("/ignored/\nvendor/\n*.whl\n")
    alone, inside, ignored = (create(tmp_path / each) for each in ("p", "outer/p", "outer/ignored"))

    assert [*map(repository_of, (alone, inside, ignored))] == [
        *map(str, (alone, inside.parent, ignored))
    ]
    assert f"?? {WHEEL}" in git("status", "--short", "--untracked-files", ".", cwd=inside)
    assert not (create(tmp_path / "bare", "--no-git") / ".git").exists()


def test_without_git_the_project_is_made_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    done = flow_here("p", "--yes", cwd=tmp_path)
    assert (done.returncode, "in no repository" in done.stderr) == (0, True)
    assert sorted(files_in(tmp_path / "p")) == LAYOUT.split()


def test_the_current_folder_may_have_other_files(tmp_path):
    mine = {"notes.md": b"mine", "app/__init__.py": b"x = 1", "tests/test_mine.py": b""}
    apply(tmp_path, [Change(path, None, content) for path, content in mine.items()])

    done = flow_here("new", ".", "--yes", "--package", "My-Flow", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert mine.items() <= files_in(tmp_path).items()
    assert (tmp_path / "my_flow/graph.py").is_file()


@pytest.mark.parametrize("dry_run", [(), ("--dry-run",)])
def test_each_file_that_it_would_overwrite_or_hide_is_named(tmp_path, dry_run):
    for name in ("README.md", "app.py", "tests", "notes.md"):
        (tmp_path / name).write_text("mine")
    (tmp_path / "main.py").symlink_to("gone")
    before = files_in(tmp_path)

    done = flow_here("new", ".", "--yes", *dry_run, cwd=tmp_path)

    assert done.returncode == 1
    assert "overwrite or hide README.md, app.py, main.py, tests\n" in done.stderr
    assert ("--package" in done.stderr, files_in(tmp_path)) == (True, before)


@pytest.mark.parametrize(
    "package", ["", "3d", "a/b", "한글", "x" * 41, "class", "json", "httpx", "openai", "tests"]
)
def test_a_package_that_could_not_be_imported_or_would_hide_another_is_refused(tmp_path, package):
    done = flow_here("p", "--yes", "--package", package, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
