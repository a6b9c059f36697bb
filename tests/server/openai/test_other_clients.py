"""A gateway's library and an evaluation harness, each in an environment of its own."""

import json
import os
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.services


@pytest.fixture
def report_of(service, client, tmp_path):
    def run(name):
        command = [
            service(name),
            Path(__file__).with_name(f"client_{name}.py"),
            str(client.base_url),
        ]
        # Without its setting, LiteLLM downloads its prices.
        env = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "XDG_DATA_HOME": str(tmp_path)}
        done = subprocess.run(command, capture_output=True, timeout=150, cwd=tmp_path, env=env)
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout.splitlines()[-1])

    return run


def test_litellm_gets_answers_and_errors_and_repeats_nothing(report_of, model):
    report = report_of("litellm")
    assert ["no good" in error for error in report.pop("errors")] == [True, True]
    assert report == {
        "answer": "It is a refund.",
        "usage": [1100, 0.003],
        "streamed": "IT IS A REFUND.",
    }
    assert len(model.asked) == 4


def test_inspect_gets_a_new_run_for_each_epoch_and_repeats_no_failure(report_of, model):
    results = report_of("inspect")
    assert [(name, "no good" in text) for name, text in results[:2]] == [("fail", True)] * 2
    assert results[2:] == [["hello", "C"]] * 2
    sent = [each.body["messages"][0]["content"] for each in model.asked]
    assert sent == ["Sort it.\n\nBe brief."] * 4
