import socket

import pytest

from fanflow import HumanMessage, build_agent_context, call_agent, create_registry_node, tagged

TEXT = "It rains. Solar panels don't mind, and solar power is cheap. Panels last for years."


@pytest.fixture(autouse=True)
async def no_sockets(monkeypatch):
    monkeypatch.delattr(socket, "socket")


async def answer(demo, text):
    return (await call_agent(f"demo:{demo}", text))["output_text"]


async def test_each_demo_works_on_the_text_that_it_is_sent():
    assert await answer("echo", TEXT) == TEXT
    assert await answer("summary", TEXT) == (
        "Summary: Solar panels don't mind, and solar power is cheap."
    )
    assert await answer("keywords", TEXT) == "Keywords: panels, solar, rains, power, cheap"
    assert await call_agent("demo:stats", TEXT) == {
        "output_text": "Stats: 3 sentences, 15 words, 83 characters",
        "output_data": {"sentences": 3, "words": 15, "characters": 83},
    }


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("서울 날씨 알려줘. 서울 맛집도.", "서울"),
        ("東京の天気は晴れです。東京でラーメンを食べます。", "東京"),
        ("天气预报说明天下雨。天气很冷了。", "天气"),
        ("भारत विशाल है। भारत सुंदर देश।", "भारत"),
        ("Москва большая. Москва красивая.", "москва"),
        ("who are you", "who"),
    ],
)
async def test_keywords_are_found_in_any_language(text, first):
    assert (await call_agent("demo:keywords", text))["output_data"]["keywords"][0] == first


@pytest.mark.parametrize("demo", ["summary", "keywords", "stats"])
@pytest.mark.parametrize("text", ["", "🙂 !!!", "x" * 1000])
async def test_a_demo_answers_whatever_it_is_sent(demo, text):
    assert (await answer(demo, text)).startswith(f"{demo.title()}: ")


@pytest.mark.parametrize("before", ["summary", "keywords", "stats"])
async def test_the_labels_around_an_earlier_answer_are_not_its_subject(before):
    earlier = tagged("first", await call_agent(f"demo:{before}", "Solar power"))["messages"]
    context = build_agent_context({"messages": [HumanMessage("Solar power"), *earlier]})
    assert await answer("keywords", context) == "Keywords: solar, power"
    assert await answer("summary", context) == "Summary: Solar power"


async def test_a_registry_node_tags_the_answer():
    node = create_registry_node("demo:echo", source="web")
    assert await node({"messages": [HumanMessage("Hi")]}) == tagged("web", {"output_text": "Hi"})
