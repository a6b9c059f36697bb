"""The flows whose runs the .sql files here hold, as releases stored them. Change neither.

9d5814c stored in_python.sql and in_a_file.sql, and 1b372c0 stored both flows in two_flows.sql.
Each flow has a run that finished, one that is paused, and one whose server was killed.
"""

from pathlib import Path

from langgraph.types import interrupt

from fanflow import (
    END,
    START,
    Agent,
    BranchResult,
    FlowState,
    GraphBuilder,
    branch_results,
    chain,
    create_registry_node,
    extract_query,
    load_graph,
    merge_results,
    tagged,
)


class State(FlowState, total=False):
    best: BranchResult


def keep_best(state):
    return {"best": branch_results(state)[0]}


def review(state):
    verdict = interrupt("Good enough?") if extract_query(state) == "paused" else "unasked"
    return tagged("review", verdict)


def merge(state):
    text = merge_results(branch_results(state))["output"]["output_text"]
    asked = [each.text for each in state["messages"] if each.type == "human"]
    return {"output": f"{asked} best: {state['best'].text}\n{text}"}


def agent(source):
    return create_registry_node(f"https://{source}.example", source=source)


def in_python(settings):
    return (
        GraphBuilder(State)
        .node("web", agent("web"))
        .node("docs", agent("docs"))
        .node("keep_best", keep_best, node_kind="merge")
        .node("review", chain(agent("critic"), review, agent("editor")))
        .node("news", agent("news"))
        .node("merge", merge, node_kind="merge")
        .edge(START, "web")
        .edge(START, "docs")
        .edge(["web", "docs"], "keep_best")
        .edge("keep_best", "review")
        .edge("keep_best", "news")
        .edge(["review", "news"], "merge")
        .edge("merge", END)
        .build()
    )


def search(query: str) -> str:
    """Search the logs."""
    return f"rows about {query}"


def in_a_file(settings):
    return load_graph(Path(__file__).with_name("graph.yaml"), agent=Agent("m"), tools=[search])
