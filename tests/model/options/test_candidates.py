import networkx as nx
import pytest

import bihrl
from bihrl import MDP, Trajectory, candidates

CORRIDOR = MDP.from_grid("...G", discount=0.9)


def names(options):
    return [option.name for option in options]


def test_every_state_passes_its_settings_on():
    exact, noisy = candidates.every_state(CORRIDOR), candidates.every_state(CORRIDOR, beta=0.5)
    assert names(exact) == ["go_x0y0", "go_x1y0", "go_x2y0"]
    q_exact, q_noisy = (
        bihrl.plan(CORRIDOR, own, beta=1, backup="max").q.sel(state="x0y0", choice="go_x2y0") for own in (exact, noisy)
    )
    assert q_noisy < q_exact == pytest.approx(-1 - 0.9 - 0.81)


def test_most_visited():
    data = [Trajectory(["x2y0", "x3y0"])] * 3 + [Trajectory(["x1y0", "x0y0"])]
    assert names(candidates.most_visited(CORRIDOR, data, 2)) == ["go_x2y0", "go_x0y0"]


def test_bottlenecks_take_one_place_from_each_bridge():
    graph = nx.disjoint_union_all([nx.complete_graph(size) for size in (8, 8, 3)])
    nx.add_path(graph, [0, "a", "b", "c", 8])
    nx.add_path(graph, [9, 16])
    assert names(candidates.bottlenecks(MDP.from_graph(graph, discount=0.9), 1)) == ["go_8"]
    rooms = MDP.from_grid("...#...#...\n...........\n...#...#...", discount=0.9)
    assert set(names(candidates.bottlenecks(rooms, 2))) == {"go_x4y1", "go_x6y1"}


def test_frequent_sequences():
    data = [Trajectory(range(6), "EEENE"), Trajectory(range(3), "NE"), Trajectory(range(3))]
    assert names(candidates.frequent_sequences(data, 2, length=[2, 5])) == ["E-E", "N-E", "E-E-E-N-E"]
    with pytest.raises(ValueError, match="recorded actions"):
        candidates.frequent_sequences(data[2:], 1)


def test_too_many_options_are_refused_before_any_is_solved(monkeypatch):
    monkeypatch.delattr("bihrl.model.agents.problem.option_model")
    with pytest.raises(ValueError, match="10,201 options pass the limit"):
        candidates.every_state(MDP.from_grid("\n".join(["." * 101] * 101), discount=0.9))
    mdp = MDP.from_grid("\n".join(["." * 90] * 90), discount=0.9)
    with pytest.raises(
        ValueError, match="table entries for 8,100 options over 8,100 states in all tasks pass the limit"
    ):
        bihrl.plan(mdp, candidates.every_state(mdp), beta=1)
