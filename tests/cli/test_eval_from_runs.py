"""`flow eval` asks what a live server is asked, from its runs or from a file."""

import base64
import json
from contextlib import closing

import httpx
import pytest

from tests.support.databases import PostgresDatabase, SqliteFile
from tests.support.models import CHAT, says
from tests.support.projects import answers, write
from tests.support.scripted import scripted_in_thread
from tests.support.servers import Project

pytestmark = pytest.mark.slow

PICTURE = f"data:image/png;base64,{base64.b64encode(b'picture').decode()}"
CHATS = [
    [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Served?"}],
    [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE}}]}],
]


def test_a_file_of_chats_is_measured_and_run_as_it_would_be_served(tmp_path):
    turns = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Yes?"}]
    chats = [*CHATS, [*turns, CHATS[0][1]], [CHATS[0][1]]]
    (tmp_path / "chats.jsonl").write_text("\n".join(json.dumps({"input": each}) for each in chats))

    def sent():
        bodies = {json.dumps(each.body["messages"]) for each in model.seen[CHAT]}
        model.seen[CHAT].clear()
        return bodies

    with scripted_in_thread() as model, closing(Project(tmp_path)) as project:
        model.on(CHAT, says("Answer: yes"))
        options = {"merge": "cascade", "model": "openai:tiny", "base_urls": (model.url,)}
        project.folder = write(tmp_path / "own", answers("own", **options))
        url = project.serve().says(r"(http://127.0.0.1:\d+)")[1]
        for messages in chats:
            body = {"model": "flow", "messages": messages}
            httpx.post(f"{url}/v1/chat/completions", json=body, timeout=60).raise_for_status()
        served = sent()
        assert len(served) == 4

        project.flow("eval", f"{tmp_path}/chats.jsonl")
        assert sent() == served
        project.flow("batch", f"{tmp_path}/chats.jsonl", "--out", "out.csv")
        assert sent() == served


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def test_it_asks_what_this_flow_was_first_asked_and_changes_no_run(tmp_path, service, kind):
    database = SqliteFile(tmp_path / "db") if kind == "sqlite" else PostgresDatabase(service(kind))

    def sent():
        bodies = [json.dumps(each.body["messages"]) for each in model.seen[CHAT]]
        model.seen[CHAT].clear()
        return set(bodies)

    def stored():
        return [sorted(database.query(f"SELECT * FROM flow_{each}")) for each in ("runs", "flows")]

    with scripted_in_thread() as model, closing(Project(tmp_path)) as project:
        model.on(CHAT, says("Answer: yes"))
        project.env = {"FLOW_DATABASE_URL": database.url}
        options = {"merge": "cascade", "model": "openai:tiny", "base_urls": (model.url,)}
        project.folder = write(tmp_path / "other", answers("other", **options))
        assert "has no stored runs" in project.flow("eval", "--from-runs").err
        project.flow("run", "Another flow's question.")
        project.folder = write(tmp_path / "own", answers("own", **options))
        project.flow("run", "Old?")
        sent()
        (tmp_path / "note.txt").write_text("A note.")
        project.flow(
            "run", "First?", "--thread=1", '--data={"n": 1}', f"--file={tmp_path}/note.txt"
        )
        url = project.serve().says(r"(http://127.0.0.1:\d+)")[1]
        for messages in CHATS:
            body = {"model": "flow", "messages": messages}
            httpx.post(f"{url}/v1/chat/completions", json=body, timeout=60).raise_for_status()
        really_asked = sent()
        project.flow("run", "A follow-up.", "--thread=1")
        before, _ = stored(), sent()

        done = project.flow("eval", "--from-runs", "--limit=3", "--json")

        assert (json.loads(done.out)["cases"], json.loads(done.out)["reference"]) == (3, "arbiter")
        assert sent() == really_asked
        assert stored() == before
