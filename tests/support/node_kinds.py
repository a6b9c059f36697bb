"""A small flow for each documented kind of node. Add one here with each new kind.

Each is asked QUESTION. Its agent is at AGENT_URL and its model at MODEL_URL, in the environment.
"""

import asyncio
import os
from dataclasses import dataclass, replace
from pathlib import Path

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langgraph.graph import StateGraph
from langgraph.types import interrupt

from fanflow import (
    END,
    START,
    Agent,
    FlowState,
    GraphBuilder,
    Join,
    branch_results,
    build_agent_context,
    call_agent,
    call_agent_auto,
    call_llm,
    chain,
    create_registry_node,
    extract_query,
    load_graph,
    merge_results,
    tagged,
)
from tests.support.models import calls, says

QUESTION = "high tide"
ANSWER = "yes"  # To every pause.


@dataclass(frozen=True)
class Kind:
    build: object
    answer: str
    asks: tuple = ()


@dataclass
class Score:
    score: int


def model_reply(request):
    """It calls a tool if it has one, and then says what that gave."""
    last = request.body["messages"][-1]
    tools = [each["function"]["name"] for each in request.body.get("tools", ())]
    if "response_format" in request.body:
        return says('{"reason": "ok", "suggestions": [], "score": 1, "route": "good"}')(request)
    if last["role"] == "tool":
        return says("It is ", last["content"], ".")(request)
    return (calls(tools[0], '{"a": 2, "b": 3}') if tools else says("At ", "noon."))(request)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


def ask_first(a: int, b: int) -> str:
    """Ask a person."""
    return interrupt("May I?")


def model(*tools):
    return Agent("tiny", provider="openai", base_url=os.environ["MODEL_URL"], tools=tools)


def asking_model(*tools, **options):
    async def node(state):
        agent = replace(model(*tools), **options)
        return tagged("a", await call_llm(agent, extract_query(state), state=state))

    return node


def shout(state):
    return tagged("a", extract_query(state).upper())


async def repeat(state):
    return tagged("a", build_agent_context(state))


async def stream_agent(state):
    return {"output": await call_agent_auto(os.environ["AGENT_URL"], QUESTION, state=state)}


async def relay(state):
    return tagged("a", await call_agent(os.environ["AGENT_URL"], "ask", relay=True))


async def ask_the_agent(a: int, b: int) -> str:
    """Ask the agent."""
    return (await call_agent(os.environ["AGENT_URL"], "ask", relay=True))["output_text"]


async def gather_agents(state):
    replies = await asyncio.gather(*(call_agent(os.environ["AGENT_URL"], each) for each in "xyz"))
    return tagged("a", ", ".join(each["output_text"] for each in replies))


async def own_agent_loop(state):
    chat = init_chat_model("openai:tiny", base_url=os.environ["MODEL_URL"], api_key="none")
    end = await create_agent(chat, [add], checkpointer=False).ainvoke(state)
    return tagged("a", end["messages"][-1].text)


async def hang(state):
    await asyncio.Event().wait()


def merge(state):
    return merge_results(branch_results(state))


def alone(node, **options):
    return GraphBuilder().node("a", node).edge(START, "a").edge("a", END).build(**options)


def joined(join=None, **nodes):
    builder = GraphBuilder().node("merge", merge, node_kind="merge", join=join).edge("merge", END)
    for name, node in nodes.items():
        builder.node(name, node).edge(name, "merge")
    return builder


def branch(node):
    """It wins a race, so that its answer is the only one."""
    builder = joined(Join(first=1), a=node, b=hang)
    return builder.edge(START, "a").edge(START, "b").build()


def won_with(text):
    return f"[a]\n{text}\n\n---\n\n[b]\n(no answer: cancelled, as others answered first)"


def items(worker, choose=lambda state: extract_query(state).split()):
    return joined(a=worker).fan_out(START, choose, "a").build()


def each_item(first, second):
    return f"[a[0]]\n{first}\n\n---\n\n[a[1]]\n{second}"


def routed(router, *, after_a_node):
    builder = joined(a=shout, b=hang)
    if after_a_node:
        builder.node("first", lambda state: None).edge(START, "first")
    return builder.conditional_edge("first" if after_a_node else START, router, ["a", "b"]).build()


def chosen(router):
    builder = GraphBuilder().node("a", shout).edge("a", END)
    return builder.conditional_edge(START, router, ["a", END]).build()


def asking_router(state):
    return "a" if interrupt("Which?") == ANSWER else None


def looping():
    def grow(state):
        return {"output": state.get("output", "") + "x"}

    builder = GraphBuilder().node("a", grow).edge(START, "a")
    builder.conditional_edge("a", lambda state: END if state["output"][2:] else "a", ["a", END])
    return builder.build(max_iterations=3)


def plain_graph(**options):
    return StateGraph(FlowState).add_node("a", shout).add_edge(START, "a").compile(**options)


def in_file(fields, *tools, more="", edges="{from: a, to: finalize}"):
    nodes = f"{{id: a, runner: {{exclude_tools: [file.write]}}, {fields}}}"
    nodes = f"{{id: a, {fields}}}" if "runner" in fields else nodes
    Path("graph.yaml").write_text(f"id: g\nnodes: [{nodes}, {more}]\nedges: [{edges}]\n")
    return load_graph("graph.yaml", agent=model(*tools))


def agent_node():
    return create_registry_node(os.environ["AGENT_URL"], source="a")


KINDS = {
    "a plain function": Kind(lambda: alone(shout), "HIGH TIDE"),
    "an async function": Kind(lambda: alone(repeat), QUESTION),
    "a function of the config": Kind(
        lambda: alone(lambda state, config: tagged("a", config["metadata"]["langgraph_node"])), "a"
    ),
    "a pause": Kind(lambda: alone(lambda state: tagged("a", interrupt("So?"))), ANSWER, ("So?",)),
    "a loop": Kind(looping, "xxx"),
    "an agent": Kind(lambda: branch(agent_node()), won_with("agent: high tide")),
    "an agent that streams": Kind(lambda: alone(stream_agent), "agent: high tide"),
    "an agent that asks": Kind(lambda: alone(relay), "agent: yes", ("Which year?",)),
    "an agent that asks, in a chain": Kind(
        lambda: items(chain(shout, relay), lambda state: ["x"]),
        "[a[0]]\nagent: yes",
        ("Which year?",),
    ),
    "an agent that asks, in a tool": Kind(
        lambda: alone(asking_model(ask_the_agent)), "It is agent: yes.", ("Which year?",)
    ),
    "a typed model": Kind(
        lambda: branch(asking_model(output=Score)), won_with('{\n  "score": 1\n}')
    ),
    "a typed function": Kind(
        lambda: branch(lambda state: tagged("a", Score(2))), won_with('{\n  "score": 2\n}')
    ),
    "agents at once": Kind(lambda: alone(gather_agents), "agent: x, agent: y, agent: z"),
    "data for the next node": Kind(
        lambda: branch(chain(lambda state: tagged("a", {"output_data": [7]}), repeat)),
        won_with("high tide\n\nThe answer so far:\n[\n  7\n]"),
    ),
    "only data": Kind(lambda: branch(lambda state: tagged("a", {"output_data": 7})), won_with(7)),
    "only a file": Kind(
        lambda: branch(lambda state: tagged("a", {"files": [{"url": "urn:map"}]})),
        won_with("(file: urn:map)"),
    ),
    "a model": Kind(lambda: branch(asking_model()), won_with("At noon.")),
    "a model that streams": Kind(lambda: alone(asking_model()), "At noon."),
    "a model with a tool": Kind(lambda: branch(asking_model(add)), won_with("It is 5.")),
    "a model with an async tool": Kind(lambda: alone(asking_model(multiply)), "It is 6."),
    "a model with a tool that asks": Kind(
        lambda: alone(asking_model(ask_first)), "It is yes.", ("May I?",)
    ),
    "a model with a tool, in a chain": Kind(
        lambda: branch(chain(shout, asking_model(add))), won_with("It is 5.")
    ),
    "LangChain's own agent": Kind(lambda: alone(own_agent_loop), "It is 5."),
    "a built flow": Kind(lambda: branch(alone(shout)), won_with("HIGH TIDE")),
    "a built flow that is not stored": Kind(
        lambda: branch(alone(shout, checkpointer=False)), won_with("HIGH TIDE")
    ),
    "a plain graph": Kind(lambda: branch(plain_graph()), won_with("HIGH TIDE")),
    "a plain graph that is not stored": Kind(
        lambda: branch(plain_graph(checkpointer=False)), won_with("HIGH TIDE")
    ),
    "items": Kind(
        lambda: items(lambda state: tagged("a", state["item"])), each_item("high", "tide")
    ),
    "items for a built flow": Kind(lambda: items(alone(shout)), each_item("HIGH", "TIDE")),
    "items for a plain graph": Kind(lambda: items(plain_graph()), each_item("HIGH", "TIDE")),
    "items for a flow in a chain": Kind(
        lambda: items(chain(alone(shout))), each_item("HIGH", "TIDE")
    ),
    "items that ask": Kind(
        lambda: items(alone(shout), lambda state: ["a", interrupt("And?")]),
        each_item("A", "YES"),
        ("And?",),
    ),
    "a router that asks": Kind(
        lambda: routed(asking_router, after_a_node=True), "[a]\nHIGH TIDE", ("Which?",)
    ),
    "a first router that asks": Kind(
        lambda: routed(asking_router, after_a_node=False), "[a]\nHIGH TIDE", ("Which?",)
    ),
    "a choice that asks": Kind(lambda: chosen(asking_router), "HIGH TIDE", ("Which?",)),
    "a file's llm": Kind(lambda: in_file("kind: llm"), "At noon."),
    "a file's llm with a tool": Kind(lambda: in_file("kind: llm", add), "It is 5."),
    "a file's plan": Kind(
        lambda: in_file("runner: {mode: plan}", add),
        "It is 5.",
        ('"a" wants to call:\n  add {"a": 2, "b": 3}\nAllow it? (yes/no)',),
    ),
    "a file's judge": Kind(
        lambda: in_file(
            "kind: llm",
            more="{id: b, kind: judge}",
            edges="{from: a, to: b}, {from: b, to: finalize, when: judge.route == good}",
        ),
        "At noon.",
    ),
    "a file's agent": Kind(
        lambda: in_file(f'kind: agent, agent: "{os.environ["AGENT_URL"]}"'), "agent: high tide"
    ),
    "a file's function": Kind(
        lambda: in_file(f'kind: python, call: "{__name__}:shout", interrupt_before: true'),
        "HIGH TIDE",
        ('Run "a"? (yes/no)',),
    ),
}


def build_graph(settings):
    return KINDS[os.environ["KIND"]].build()
