"""A branch's base URL, key and instructions."""

import pytest

from fanflow import Remote
from fanflow.scaffold.record import read_record
from fanflow.scaffold.render import render
from tests.support.branches import (
    CONFIG,
    add,
    branch,
    new_project,
    refusal,
    remove,
    rewrite,
    text_of,
)
from tests.support.projects import answers, create, files_in, flow_here, write

GROQ = "https://api.groq.example/v1"
ODD = 'Say "it\'s #1" \\ {x}\n🙂'
MODEL = ("--model", "openai:big", "--base-url", GROQ, "--key-env", "GROQ_KEY")
AGENT = ("--agent", "https://web.example", "--key-env", "WEB_KEY")


def config_of(project):
    names = {}
    exec(text_of(project, CONFIG), names)
    return names


@pytest.mark.parametrize("template", ["parallel", "research"])
@pytest.mark.parametrize("options", [(*MODEL, "--instructions", ODD), AGENT])
@pytest.mark.slow
def test_add_gives_what_an_update_would_and_remove_undoes_it(tmp_path, template, options):
    project = new_project(tmp_path, template)
    before, variable = files_in(project), options[options.index("--key-env") + 1]
    assert f"set {variable} there" in add(project, "web", *options)
    assert text_of(project, ".env.example").endswith(f"\n# {variable}=\n")
    assert options[1] in branch(project, "list")
    record = read_record(project)
    assert render(record.answers) == record.files
    remove(project, "web")
    assert files_in(project) == before


def test_the_settings_reach_the_code_as_they_were_typed(tmp_path):
    project = new_project(tmp_path)
    add(project, "big", *MODEL, "--instructions", ODD)
    add(project, "web", *AGENT)
    add(project, "docs", *AGENT)
    remove(project, "docs")
    config = config_of(project)
    model = config["BIG_MODEL"]
    assert (model.base_url, model.key_env, model.instructions) == (GROQ, "GROQ_KEY", ODD)
    assert config["WEB_ID"] == Remote("https://web.example", key_env="WEB_KEY")
    assert text_of(project, ".env.example").count("WEB_KEY") == 1


@pytest.mark.parametrize(
    ("options", "place"),
    [
        ((), (GROQ, "GROQ_KEY")),
        (("--model", "small"), (GROQ, "GROQ_KEY")),
        (("--model", "openai:small"), (None, None)),
        (("--base-url", "http://gpu/v1"), ("http://gpu/v1", None)),
    ],
)
def test_the_projects_key_goes_only_to_the_projects_host(tmp_path, options, place):
    project = create(tmp_path / "p", *MODEL)
    add(project, "web", *options)
    model = config_of(project)["WEB_MODEL"]
    assert (model.base_url, model.key_env) == place


def test_the_key_for_the_providers_own_address_is_not_given_to_another_host(tmp_path):
    project = create(tmp_path / "p", "--model", "openai:big", "--key-env", "OUR_KEY")
    said = add(project, "web", "--base-url", "http://gpu/v1")
    assert config_of(project)["WEB_MODEL"].key_env is None
    assert "if that needs a key, give it a `key_env`" in said


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (("--model", "m", "--key-env", "sk-secret-1"), "no valid name"),
        (("--model", "m", "--base-url", "https://ann:sk-secret-1@gpu"), "would be committed"),
        (("--model", "m", "--base-url", "gpu:8000"), "not a URL"),
        (("--agent", "web", "--instructions", "Hi."), "--instructions is not for web"),
        (("--agent", "demo:echo", "--key-env", "KEY"), "--key-env is not for demo:echo"),
    ],
)
def test_a_wrong_setting_changes_nothing_and_shows_no_key(tmp_path, options, reason):
    said = refusal(new_project(tmp_path), "add", "web", *options, status=2)
    assert (reason in said, "sk-secret" in said) == (True, False), said


@pytest.mark.parametrize(
    ("option", "reason"), [("KEY", "need a branch's name"), ("wbe=KEY", 'did you mean "web"')]
)
def test_a_new_projects_key_needs_its_branch(tmp_path, option, reason):
    branches = ("--branch", "web=https://web.example", "--branch", "docs")
    done = flow_here("new", "p", "--yes", *branches, "--key-env", option, cwd=tmp_path)
    assert (done.returncode, reason in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("host", [(), ("https://llm.example/v1",)])
def test_a_model_gets_the_provider_and_host_that_all_the_others_have(tmp_path, host):
    urls = tuple(f"{name}={url}" for name in "ab" for url in host)
    project = write(tmp_path, answers(branches=("a=openai:nano", "b=openai:mini"), base_urls=urls))

    said = add(project, "c", "--model", "gpt-5.4-mini")

    added = read_record(project).answers.branches[-1]
    assert (added.callee, added.base_url) == ("openai:gpt-5.4-mini", next(iter(host), None))
    assert "ollama" not in said


@pytest.mark.parametrize("computed", ["base_url=gateway()", "**GATEWAY"])
@pytest.mark.parametrize("typed", [(), ("--model", "own")])
def test_a_computed_host_is_not_guessed(tmp_path, computed, typed):
    project = write(tmp_path, answers(branches=("a", "b"), model="openai:big"))
    rewrite(project, CONFIG, lambda text: text.replace('"big"', f'"big", {computed}'))

    assert "give --base-url URL" in refusal(project, "add", "c", "--yes", *typed, status=2)

    add(project, "c", *typed, "--base-url", GROQ)
    add(project, "d", *typed, "--provider", "openai")
    assert [each.base_url for each in read_record(project).answers.branches[2:]] == [GROQ, None]


def test_models_on_several_hosts_do_not_imply_the_providers_own(tmp_path):
    urls = ("a=http://a.example", "b=http://b.example")
    project = write(tmp_path, answers(branches=("a=openai:x", "b=openai:y"), base_urls=urls))
    assert "give --base-url URL" in refusal(project, "add", "c", "--model", "own", status=2)


def test_a_graph_files_node_does_not_leave_the_host_in_config(tmp_path):
    project = write(tmp_path, answers(template="research", model="openai:big"))
    rewrite(project, CONFIG, lambda text: text.replace('"big"', '"big", base_url=gateway()'))

    assert "give --base-url URL" in refusal(project, "add", "c", "--model", "own", status=2)
    assert "provider:" not in add(project, "c")
