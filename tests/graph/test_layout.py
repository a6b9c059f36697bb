from itertools import combinations, pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from fanflow.graph.drawing.layout import lay_out
from fanflow.graph.model import END, START, Edge, GraphModel, Node


def model_with(*arrows):
    names = dict.fromkeys(name for arrow in arrows for name in arrow if name not in (START, END))
    return GraphModel(tuple(Node(name, None) for name in names), tuple(Edge(*a) for a in arrows))


def test_branches_stand_as_declared_and_a_short_one_keeps_its_row():
    arrows = [(START, "z"), (START, "a"), ("a", "a2"), ("z", "m"), ("a2", "m"), ("m", END)]
    layout = lay_out(model_with(*arrows))

    assert layout.places == {
        START: (0, 0),
        "z": (1, -0.5),
        "a": (1, 0.5),
        "a2": (2, 0.5),
        "m": (3, 0),
        END: (4, 0),
    }
    assert layout.paths["z", "m"] == [(1, -0.5), (2, -0.5), (3, 0)]


@st.composite
def tangles(draw):
    """A tree from START, a way to END, and any further edges, loops among them."""
    names = [f"n{number}" for number in range(draw(st.integers(1, 8)))]
    tree = [(draw(st.sampled_from([START, *names[:i]])), name) for i, name in enumerate(names)]
    more = st.tuples(st.sampled_from(names), st.sampled_from([*names, END]))
    return model_with(*tree, (names[-1], END), *draw(st.lists(more, max_size=8)))


@given(tangles())
@settings(max_examples=60, derandomize=True, deadline=None)
def test_nothing_is_drawn_on_top_of_anything_else(model):
    layout = lay_out(model)
    crossings = [place for path in layout.paths.values() for place in path[1:-1]]

    for (column, row), (other, its_row) in combinations([*layout.places.values(), *crossings], 2):
        assert column != other or abs(row - its_row) > 0.999
    for (source, target), path in layout.paths.items():
        assert (path[0], path[-1]) == (layout.places[source], layout.places[target])
        assert source == target or all(abs(one[0] - two[0]) == 1 for one, two in pairwise(path))
