"""Clients that share no code with the server."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.flows import answer_to
from tests.support.servers import served

pytestmark = [pytest.mark.services, pytest.mark.parametrize("transport", ["JSONRPC", "HTTP+JSON"])]

HERE = Path(__file__).parent
EXPECTED = {
    "scheme": "bearer",
    "sent": answer_to("hello"),
    "got": answer_to("hello"),
    "streamed": "first second",
    "answered": ["a", "b", "c"],
    "question": "What should a say?",
    "resumed": answer_to("ask:a").replace("a: ask:a", "a: yes"),
    "cancelled": "canceled",
}


def report_of(command, stage, transport, **options):
    with served(stage.build_graph, api_keys="key") as caller:
        command = [*command, caller.url, "key", transport]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a2a_sdk_0_3_can_use_a_flow(service, own_stage, transport):
    assert report_of([service("a2a_03"), HERE / "client_03.py"], own_stage, transport) == EXPECTED


def test_the_javascript_sdk_can_use_a_flow(service, own_stage, transport):
    # Node looks for packages from the script's own folder, or for piped code from the current one.
    options = {"input": (HERE / "client_js.mjs").read_text(), "cwd": service("a2a_js")}
    command = ["node", "--input-type=module", "-"]
    assert report_of(command, own_stage, transport, **options) == EXPECTED
