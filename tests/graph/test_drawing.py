from textwrap import dedent

from fanflow import END, START, GraphBuilder, Join, chain
from fanflow.engine.flow_graph import graph_model_of
from fanflow.graph.drawing.mermaid import draw_mermaid
from fanflow.graph.drawing.text import draw_text
from tests.support.graphs import logs, wired


def drawn(builder, width=100, **options):
    return draw_text(graph_model_of(builder.build(**options)), width)


def picture(text):
    return dedent(text).strip("\n")


def test_uneven_branches_line_up_with_wide_characters():
    assert drawn(wired("START 조사 j last END, START y y2 j, START z j")) == picture("""
        START ─┬─ 조사 ────┬─ j ── last ── END
               ├─ y ── y2 ─┤
               └─ z ───────┘
    """)


def test_routed_branches_are_dashed_and_items_are_marked():
    builder = wired("web k, docs k, w j END", options={"k": {"node_kind": "merge"}})
    builder.conditional_edge(START, str, {"web": "web", "manual": "docs"}).fan_out("k", list, "w")
    assert drawn(builder) == picture("""
        START ─┬╌ web ───────────┬─ k ── each item ─ w ── j ── END
               └╌ manual ╌ docs ─┘
    """)


def test_what_a_choice_leads_to_is_drawn_below():
    builder = wired("START draft judge, polish judge")
    builder.conditional_edge("judge", str, {"good": END, "polish": "polish"})
    assert drawn(builder, max_iterations=3) == picture("""
        START ── draft ── judge ─┬╌ good ╌> END
                                 └╌> polish

        polish ── judge

        a loop makes at most 3 passes
    """)


def test_a_choice_inside_a_branch_is_drawn_below():
    builder = wired("START x, START y j END, a j").conditional_edge("x", str, ["a", "j"])
    assert drawn(builder) == picture("""
        START ─┬─ x (see below) ─┬─ j ── END
               └─ y ─────────────┘

        x ─┬╌> a
           └╌> j

        a ── j
    """)


def test_a_long_graph_wraps_and_options_are_noted():
    options = {"x": {"weight": 0.5, "timeout": 20, "retries": 2}}
    builder = wired(
        "START first_step x j last_step END, first_step y j",
        join=Join(require=1, timeout=30),
        options=options,
        y=chain(logs("a"), logs("b")),
    )
    assert drawn(builder, width=30) == picture("""
        START ── first_step

        first_step ─┬─ y ─┬─ j
                    └─ x ─┘

        j ── last_step ── END

        y: a chain of 2 steps
        x: weight 0.5; timeout 20 s; retries 2
        j: needs 1 of its branches to succeed; waits 30 s at most
    """)


def test_mermaid_has_each_edge_and_keeps_names_as_text():
    odd = 'say "<hi>"'
    builder = GraphBuilder().node("end", logs("")).node(odd, logs("")).node("w", logs(""))
    builder.conditional_edge(START, str, {"end": "end", "a|b": odd}).edge(odd, "end")
    graph = builder.fan_out("end", list, "w").edge("w", END).build()
    assert draw_mermaid(graph_model_of(graph)) == picture("""
        flowchart LR
            START([START])
            node1["end"]
            node2["say #34;#60;hi#62;#34;"]
            w["w"]
            END([END])
            START -.-> node1
            START -.->|"a#124;b"| node2
            node2 --> node1
            node1 ==>|"each item"| w
            w --> END
    """)
