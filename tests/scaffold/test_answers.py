import json

import pytest

from fanflow.calls.a2a import demos
from fanflow.errors import UsageError
from fanflow.scaffold import catalog
from fanflow.scaffold.branch_kinds import BranchSpec
from tests.support.projects import answers


def test_the_defaults_are_two_demo_agents_in_parallel():
    assert answers().template == "flow-parallel"
    assert answers().branches == (
        BranchSpec("agent_a", agent="demo:summary"),
        BranchSpec("agent_b", agent="demo:keywords"),
    )


def test_the_catalog_offers_what_the_runtime_has():
    assert list(catalog.DEMOS) == list(demos.DEMOS)


def test_agents_and_models_can_be_mixed():
    typed = ("Web=http://host/a?v=1", "docs=team/docs", "llm=ollama:qwen3:8b", "echo", "more")
    assert answers(branches=typed).branches == (
        BranchSpec("web", agent="http://host/a?v=1"),
        BranchSpec("docs", agent="team/docs"),
        BranchSpec("llm", provider="ollama", model="qwen3:8b"),
        BranchSpec("echo", agent="demo:echo"),
        BranchSpec("more", agent="demo:summary"),
    )


def test_naming_a_provider_makes_the_branches_models():
    chosen = answers(provider="OpenAI", model="small")
    assert chosen.runtime_source == "local"
    assert chosen.branches[0] == BranchSpec("agent_a", provider="openai", model="small")


@pytest.mark.parametrize(
    ("request_", "model"),
    [
        ({"model": "openai:small"}, ("openai", "small")),
        ({"model": "openai:ft:small", "provider": "openai"}, ("openai", "ft:small")),
        ({"model": "qwen3:8b"}, ("ollama", "qwen3:8b")),
        ({"model": "openai:8b", "provider": "ollama"}, ("ollama", "openai:8b")),
    ],
)
def test_the_model_may_name_its_provider(request_, model):
    assert {(each.provider, each.model) for each in answers(**request_).callees if each.model} == {
        model
    }


@pytest.mark.parametrize("reference", ["legal:2", "team/legal.v2:1", "HTTP://[::1]:9001"])
def test_an_id_or_a_url_may_hold_colons(reference):
    assert answers(branches=("a", f"b={reference}")).branches[1].agent == reference


@pytest.mark.parametrize(
    ("request_", "problem", "hint"),
    [
        ({"template": "flow-paralel"}, "no template", 'did you mean "flow-parallel"'),
        ({"template": "sequentail"}, "no template", 'did you mean "flow-sequential"'),
        ({"template": "zzz"}, "no template", "choose from flow-parallel, flow-sequential"),
        ({"runtime_source": "locl"}, "no runtime source", 'did you mean "local"'),
        ({"provider": "antropic"}, "no provider", 'did you mean "anthropic"'),
        ({"runtime_source": "registry", "model": "m"}, "are for models", "NAME=PROVIDER:MODEL"),
        ({"model": " "}, "not a model's name", "such as"),
        ({"branches": ("a",), "merge": "cascade"}, "besides its arbiter", "--branch"),
        ({"branches": [f"b{n}" for n in range(33)]}, "1 to 32 branches, not 33", "once for each"),
        ({"branches": ("Agent-A", "agent_a")}, "already a branch", "another name"),
        ({"branches": ("a", "business-logic")}, "already a node", "another name"),
        ({"branches": ("a", "b=")}, "no agent was given", "give a URL"),
        ({"branches": ("a", "b=demo:sumary")}, "no demo agent", 'did you mean "demo:summary"'),
        ({"branches": ("a", "b=openai:")}, "not a model's name", "such as"),
        ({"branches": ("a", "http://host/?a=b")}, "needs a name", "NAME=URL"),
        *(
            ({"branches": ("a", f"b={url}")}, "not an agent's URL", "begin it with http://")
            for url in ("localhost:9001", "127.0.0.1:9001/a", "htp://host", "http:/host", "http://")
        ),
    ],
)
def test_a_wrong_request_is_refused_with_the_fix(request_, problem, hint):
    with pytest.raises(UsageError, match=problem) as refusal:
        answers(**request_)
    assert hint in refusal.value.hint


@pytest.mark.parametrize(
    "url",
    [
        "https://me:s3cret@host/a",
        "https://s3cret@host",
        "https://me:s3cret/x#y@host/a",
        "https://host/a?api_key=s3cret",
        "https://host/a?v=1&Access-Token=s3cret",
        "https://host/a?jwt=s3cret",
        "https://host/a?%6Awt_assertion=s3cret",
        "https://host/a?pwd=s3cret",
        "https://host/a?session_id=s3cret",
        "https://host/a;jsessionid=s3cret",
        "https://host/a#access_token=s3cret",
        "https://host/a?t=eyJhbGciOiJs3cret",
    ],
)
def test_an_agent_url_with_a_secret_is_refused_and_not_repeated(url):
    with pytest.raises(UsageError, match="login or a key") as refusal:
        answers(branches=("a", f"b={url}"))
    assert "s3cret" not in str(refusal.value.problems)


@pytest.mark.parametrize(
    "url",
    [
        "https://host/@team/a",
        "http://host:9000/a@2",
        "http://[::1]:9000/a@2",
        "https://host/a?api-version=2&max_tokens=9&author=ann",
        "https://sk-agents.example/task-planner/token/v2",
        "https://host/a2a/0b9d5c1e-7f3a-4c2b-9e8d-1a2b3c4d5e6f",
        "https://host/Qwen3-235B-A22B-Instruct-2507/CustomerSupportAgentV2",
    ],
)
def test_an_at_sign_in_a_path_or_a_plain_query_is_no_secret(url):
    assert answers(branches=("a", f"b={url}")).branches[1].agent == url


@pytest.mark.parametrize(
    "path",
    [
        "sk-proj-s3cret00/mcp",
        "v1/%73k-s3cret00",
        "api-key/s3cret00/mcp",
        "s/Zm9vYmFyYmF6cXV4s3cretMTIz==/mcp",
    ],
)
@pytest.mark.parametrize(
    "request_",
    [
        {"branches": ("a", "b=URL")},
        {"branches": ("a", "b=mcp:find@URL")},
        {"branches": ("a", "b=mcp:find@npx mcp-remote URL")},
        {"merge_with": "URL"},
        {"model": "openai:big", "base_urls": ("URL",)},
    ],
)
def test_a_key_in_the_path_of_any_url_is_refused_and_not_repeated(request_, path):
    typed = json.loads(json.dumps(request_).replace("URL", f"https://host/{path}"))
    with pytest.raises(UsageError, match="key in its path") as refusal:
        answers(**typed)
    assert "s3cret" not in str(refusal.value.problems)


@pytest.mark.parametrize("key", ["0b9d5c1e-7f3a-4c2b-9e8d-1a2b3c4d5e6f", f"fc-{'0b9d' * 8}"])
def test_a_uuid_is_taken_for_a_key_in_an_mcp_servers_path(key):
    with pytest.raises(UsageError, match="key in its path"):
        answers(branches=("a", f"b=mcp:find@https://host/{key}/mcp"))


def test_an_mcp_command_may_name_a_commit():
    command = f"uvx --from git+https://host/tools@{'0b9d5' * 8} tools"
    assert answers(branches=("a", f"b=mcp:find@{command}")).branches[1].mcp == command


@pytest.mark.parametrize("own_host", [(), ("https://groq.example/v1",)])
def test_the_projects_key_is_not_given_to_a_branch_at_another_host(own_host):
    urls = (*own_host, "agent_a=http://gpu/v1")
    chosen = answers(model="openai:big", base_urls=urls, key_envs=("OUR_KEY",))
    assert [each.key_env for each in chosen.branches] == [None, "OUR_KEY"]
