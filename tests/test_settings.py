import os
from unittest.mock import patch

import pytest

from fanflow import FlowError, Settings
from fanflow.settings import load_settings, misspelt_settings


@pytest.fixture(autouse=True)
def env_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with patch.dict(os.environ):
        yield tmp_path / ".env"


def refusal():
    with pytest.raises(FlowError) as error:
        Settings()
    return str(error.value.problems[0])


def test_the_defaults_serve_on_loopback_from_sqlite():
    settings = Settings()
    assert (settings.host, settings.port, settings.api_keys) == ("127.0.0.1", 8000, ())
    assert settings.allow_anonymous is False
    assert settings.database_url == "sqlite:///.flow/flow.db"
    assert (settings.max_body_bytes, settings.max_runs) == (10 * 2**20, 256)


def test_the_environment_wins_over_the_file_which_is_put_in_force(env_file):
    env_file.write_text("FLOW_PORT=1\nFLOW_MAX_RUNS=2\nFLOW_HOST=\nPROVIDER_KEY=abc\n")
    os.environ["FLOW_PORT"] = "3"
    settings = load_settings()
    assert (settings.port, settings.max_runs, settings.host) == (3, 2, "127.0.0.1")
    assert os.environ["PROVIDER_KEY"] == "abc"


def test_a_file_as_people_save_it_reads_the_same(env_file):
    lines = [
        "\ufeffFLOW_PORT = 81  # 포트",
        "",
        "export FLOW_API_KEYS='a, b,'",
        'flow_max_runs="5"',
    ]
    env_file.write_bytes("\r\n".join(lines).encode())
    settings = Settings()
    assert (settings.port, settings.api_keys, settings.max_runs) == (81, ("a", "b"), 5)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PORT", "eighty"),
        ("PORT", "65536"),
        ("HOST", "http://localhost"),
        ("HOST", "localhost:8000"),
        ("PUBLIC_URL", "flows.example"),
        ("PUBLIC_URL", "http://0.0.0.0:8000"),
        ("PUBLIC_URL", "http://a.example:port"),
        ("PUBLIC_URL", "http://a.example/ and more"),
        ("PUBLIC_URL", "https://me:hunter2@a.example"),
        ("ALLOW_ANONYMOUS", "perhaps"),
        ("API_KEYS", " , "),
        ("API_KEYS", "hunter2; other"),
        ("API_KEYS", '["hunter2"]'),
        ("API_KEYS", "“hunter2”"),
        ("DATABASE_URL", "mysql://me:hunter2@db/flow"),
        ("DATABASE_URL", "sqlite://flow.db"),
        ("TEMPORAL_ADDRESS", "http://localhost:7233"),
        ("REGISTRY_HOST", "htp://registry.example"),
        ("REGISTRY_HOST", "http://registry.example/ and more"),
        ("REGISTRY_PATH", "/agents"),
        ("REGISTRY_TOKEN", "hunter2\nmore"),
        ("MAX_BODY_BYTES", "0"),
        ("MAX_RUNS", "-1"),
        ("RETENTION_DAYS", "0"),
        ("RETENTION_DAYS", "inf"),
        ("DRAIN_SECONDS", "soon"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_repeated(name, value):
    os.environ[f"FLOW_{name}"] = value
    assert f"BAD_SETTING: FLOW_{name}: " in refusal()
    assert "hunter2" not in refusal()


@pytest.mark.parametrize(
    ("name", "given", "meant"),
    [
        ("database_url", "postgres://me@db/flow", "postgresql://me@db/flow"),
        ("database_url", "postgresql+asyncpg://me@db/flow", "postgresql://me@db/flow"),
        ("database_url", "sqlite+aiosqlite:///a.db", "sqlite:///a.db"),
        ("database_url", "sqlite:///:memory:", "memory"),
        ("host", "[::1]", "::1"),
        ("public_url", " https://a.example/flow ", "https://a.example/flow"),
        ("api_keys", "YWJj+/==,sk_a-b.c", ("YWJj+/==", "sk_a-b.c")),
    ],
)
def test_other_spellings_come_to_the_same(name, given, meant):
    assert getattr(Settings(**{name: given}), name) == meant


def test_temporal_needs_postgres():
    os.environ["FLOW_TEMPORAL_ADDRESS"] = "localhost:7233"
    assert "set FLOW_DATABASE_URL" in refusal()
    assert Settings(database_url="postgresql:///flow").temporal_address == "localhost:7233"


@pytest.mark.parametrize(
    "line", ['FLOW_API_KEYS="hunter2', "FLOW_API_KEYS: hunter2", "FLOW_API_KEYS hunter2"]
)
def test_a_line_that_cannot_be_read_is_not_skipped(env_file, line):
    env_file.write_text(f"FLOW_PORT=1\n\n{line}\n")
    assert "the line for FLOW_API_KEYS cannot be read\n  at .env:3" in refusal()
    assert "hunter2" not in refusal()


def test_a_file_that_is_not_utf_8_says_so(env_file):
    env_file.write_text("FLOW_PORT=1\n", "utf-16")
    assert "not UTF-8" in refusal()


def test_a_misspelt_name_is_pointed_out_and_a_users_own_is_not():
    os.environ |= {"FLOW_API_KEY": "a", "FLOW_CUSTOMER": "b"}
    assert misspelt_settings() == ["FLOW_API_KEY is not a setting; did you mean FLOW_API_KEYS?"]


def test_secrets_are_left_out_of_the_repr():
    secrets = {"api_keys": "hunter2", "registry_token": "hunter2"}
    assert "hunter2" not in repr(Settings(database_url="postgresql://me:hunter2@db/a", **secrets))
