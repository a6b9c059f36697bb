"""What a model is sent of files, data and long prompts."""

from base64 import b64encode
from pathlib import Path

import pytest

from fanflow import Agent, AgentError, FlowError, call_llm
from tests.support.models import PATHS, whole_reply

PNG = {"filename": "a.png", "base64": b64encode(b"\x89PNG\r\n").decode()}
PDF = {"media_type": "application/pdf", "base64": b64encode(b"%PDF-1.7").decode()}


@pytest.fixture
def sent(server):
    async def sent(provider, prompt="Look.", options=None, **attached):
        server.on(PATHS[provider], whole_reply(provider, "Seen."))
        agent = Agent("tiny", provider=provider, base_url=server.url, options=options or {})
        await call_llm(agent, prompt, **attached)
        return server.seen[PATHS[provider]][-1].body

    return sent


@pytest.mark.parametrize("provider", PATHS)
@pytest.mark.parametrize("saved", ["é\nb\n".encode(), "\ufeffé\r\nb\r\n".encode()])
async def test_text_and_data_go_in_the_prompt(sent, provider, saved):
    Path("a.ts").write_bytes(saved)  # noqa: ASYNC240  Its name suggests a video.
    body = await sent(provider, data={"n": 1}, files=[Path("a.ts")])
    assert body["messages"][-1]["content"] == (
        'Look.\n\n<data>\n{\n  "n": 1\n}\n</data>\n\n<file name="a.ts">\né\nb\n</file>'
    )


async def test_an_image_and_a_pdf_are_blocks(sent):
    assert (await sent("ollama", files=[PNG]))["messages"][-1]["images"] == [PNG["base64"]]
    _, image, pdf = (await sent("openai", files=[PNG, PDF]))["messages"][-1]["content"]
    assert image["image_url"]["url"] == f"data:image/png;base64,{PNG['base64']}"
    assert pdf["file"]["file_data"] == f"data:application/pdf;base64,{PDF['base64']}"
    image, pdf = (await sent("anthropic", "", files=[PNG, PDF]))["messages"][-1]["content"]
    assert (image["type"], image["source"]["data"]) == ("image", PNG["base64"])
    assert (pdf["type"], pdf["source"]["data"]) == ("document", PDF["base64"])


@pytest.mark.parametrize(
    ("provider", "file", "why"),
    [
        ("ollama", PDF, "it is a PDF"),
        ("ollama", {"url": "https://a.example/b.png?key=x"}, "b.png: it is a link to an image"),
        ("openai", {"url": "https://a.example/b.pdf"}, "it is a link to a PDF"),
        ("openai", {"url": "file:///b.png"}, "its URL is not http or https"),
        ("anthropic", {"url": "notes.txt"}, "never fetched"),
        ("anthropic", {"filename": "a.zip", "base64": "/w=="}, "a.zip: it is not UTF-8 text"),
    ],
)
async def test_a_kind_that_cannot_be_taken_is_named_and_nothing_is_sent(
    sent, server, provider, file, why
):
    with pytest.raises(AgentError, match=why) as raised:
        await sent(provider, files=[file])
    assert (raised.value.code, server.connections) == ("BAD_FILE", 0)


async def test_base64_that_is_also_a_path_is_not_opened(sent):
    Path("diary123").write_text("private")  # noqa: ASYNC240
    body = await sent("ollama", files=[{"media_type": "image/png", "base64": "diary123"}])
    assert body["messages"][-1]["images"] == ["diary123"]


@pytest.mark.parametrize(
    ("files", "why"),
    [
        (["notes.txt"], "cannot be given as this str"),
        ([{"path": "notes.txt"}], "cannot be given as this dict"),
        (Path("notes.txt"), "must be a list"),
        ([Path("gone.txt")], "cannot read gone.txt"),
        ([Path("/dev/zero")], "over 20 MiB"),
        ([{"base64": "a"}], "is not base64"),
    ],
)
async def test_only_a_path_is_read_from_the_disk(sent, files, why):
    with pytest.raises(FlowError, match=why):
        await sent("ollama", files=files)


@pytest.mark.services
@pytest.mark.parametrize(("words", "options"), [(600, {"num_ctx": 512}), (9000, {})])
async def test_a_real_ollama_refuses_what_does_not_fit(service, words, options):
    agent = Agent("smollm2", base_url=service("ollama"), options=options)
    with pytest.raises(AgentError, match="so long a prompt"):
        await call_llm(agent, "tide " * words)
