import numpy as np
import pytest

from cachepipe.table.graphs import collate_graphs
from tests.table.stored import store


def graph(rng, nodes, edges):
    return {
        "x": rng.random((nodes, 3), "f4"),
        "edge_index": rng.integers(nodes, size=(2, edges)),
        "edge_attr": rng.random((edges, 2)),
        "y": rng.integers(9, size=1),
        "name": f"{nodes} nodes",
    }


@pytest.mark.parametrize("sizes", [[(3, 4), (1, 0), (5, 2), (2, 90)], [(3, 2)] * 4])
@pytest.mark.parametrize("picks", [[3, 1, 0, 3], [0, 1, 2], [1]])
def test_graphs_are_joined_with_shifted_edges(tmp_path, sizes, picks):
    rng = np.random.default_rng(0)
    graphs = [graph(rng, *size) for size in sizes]
    joined = collate_graphs(store(tmp_path, graphs).take(picks))

    chosen = [graphs[i] for i in picks]
    ptr = np.cumsum([0, *(len(g["x"]) for g in chosen)])
    expected = {
        **{key: np.concatenate([g[key] for g in chosen]) for key in ("x", "edge_attr", "y")},
        "edge_index": np.hstack([g["edge_index"] + ptr[i] for i, g in enumerate(chosen)]),
        "batch": np.concatenate([[i] * len(g["x"]) for i, g in enumerate(chosen)]),
        "ptr": ptr,
    }
    assert joined.pop("name") == [g["name"] for g in chosen]
    assert joined.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_array_equal(joined[key], array, strict=True)


def test_edges_may_be_two_columns_of_narrow_integers(tmp_path):
    rows = [([0] * 200, np.array([199], "u1"), np.array([0], "u1"))] * 2
    batch = store(tmp_path, rows, columns=("atoms", "src", "dst")).take([0, 1])
    joined = collate_graphs(batch, nodes="atoms", edges=("src", "dst"))
    assert (joined["src"].tolist(), joined["dst"].tolist()) == ([199, 399], [0, 200])


@pytest.mark.parametrize(
    ("edges", "error", "message"),
    [
        (np.array([[0], [2]]), ValueError, "Graph 0 of the batch has 2 nodes.*node 2"),
        (np.array([[0], [-1]]), ValueError, "node -1"),
        (np.zeros((3, 2), int), ValueError, r"shape \(2, edges\)"),
        (np.zeros((2, 1)), ValueError, "integers"),
        ([[0], [1]], TypeError, "NumPy array"),
    ],
)
def test_wrong_edges_are_refused(tmp_path, edges, error, message):
    batch = store(tmp_path, [{"x": np.ones((2, 1)), "edge_index": edges}] * 2).take([0, 1])
    with pytest.raises(error, match=message):
        collate_graphs(batch)
