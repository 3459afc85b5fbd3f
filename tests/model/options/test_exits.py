"""Options that leave a cluster, against policies written out by hand."""

from pathlib import Path

import networkx as nx
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bihrl
from bihrl import MDP, Option, candidates
from bihrl._study import Study
from bihrl.model.distributions.observations import only_planner
from bihrl.model.options.models import behaviour_of

RING = MDP.from_graph(nx.cycle_graph(7), discount=0.9)


def by_hand(name, mdp, actions):
    """Take each state's action, and end in any other state."""
    policy = np.zeros((len(mdp.states), len(mdp.actions)))
    for state, action in actions.items():
        policy[mdp.states.index(state), mdp.actions.index(action)] = 1
    inside = policy.any(axis=1)
    return Option.from_policy(name, policy, ~inside, inside)


def assert_alike(mdp, options, expected):
    q, wanted = (bihrl.plan(mdp, some, beta=1).q for some in (options, expected))
    assert list(q["choice"].data) == list(wanted["choice"].data)
    assert_allclose(q, wanted)


def test_the_way_stays_inside_although_that_round_the_outside_is_shorter():
    expected = [
        by_hand("0_to_6", RING, {5: 4, 4: 3, 3: 2, 2: 1, 1: 0, 0: 6}),
        by_hand("5_to_6", RING, {0: 1, 1: 2, 2: 3, 3: 4, 4: 5, 5: 6}),
        by_hand("6_to_0", RING, {6: 0}),
        by_hand("6_to_5", RING, {6: 5}),
    ]
    assert_alike(RING.with_goal(3, reward=5), candidates.clusters(RING, [range(6), [6]]), expected)


def test_it_starts_only_where_its_link_can_be_reached_from_inside():
    expected = [by_hand("0_to_6", RING, {1: 0, 0: 6}), by_hand("1_to_2", RING, {0: 1, 1: 2})]
    assert_alike(RING.with_goal(5, reward=5), candidates.clusters(RING, [[0, 1, 4]])[:2], expected)


def test_it_tries_again_after_a_slip():
    corridor = MDP.from_grid("...G", discount=0.9, slip=0.3)
    expected = [by_hand("x1y0_to_x2y0", corridor, {"x0y0": "E", "x1y0": "E"})]
    assert_alike(corridor, candidates.clusters(corridor, [["x0y0", "x1y0"]]), expected)


def test_it_takes_the_cheapest_roads():
    roads = nx.MultiDiGraph()
    roads.add_weighted_edges_from([("a", "c", -5), ("a", "b", -1), ("b", "c", -1), ("c", "d", -3), ("c", "d", -2)])
    mdp = MDP.from_graph(roads, reward="weight", terminal=["d"], discount=1)
    expected = [by_hand("c_to_d", mdp, {"a": "b", "b": "c", "c": "d#2"})]
    assert_alike(mdp, candidates.clusters(mdp, [["a", "b", "c"]], cost="reward"), expected)


def test_communities_are_the_cliques_of_a_ring_of_cliques():
    mdp = MDP.from_graph(nx.ring_of_cliques(4, 5), discount=0.9)
    cliques = np.arange(20).reshape(4, 5).tolist()
    assert_alike(mdp.with_goal(7, reward=5), candidates.clusters(mdp), candidates.clusters(mdp, cliques))
    assert len({option.kind.cluster for option in candidates.clusters(mdp, count=2)}) == 2
    found = nx.community.louvain_communities(nx.ring_of_cliques(4, 5), seed=0)  # a list of sets
    assert_alike(mdp, candidates.clusters(mdp, sorted(found, key=min)), candidates.clusters(mdp, cliques))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"partition": [[0, 1], [1, 2]]}, "state 1 is in two clusters"),
        ({"partition": [[0, 9]]}, "unknown state 9"),
        ({"partition": [0, 1]}, "each cluster must be a list"),
        ({"partition": [range(7)]}, "no link leaves"),
        ({"partition": [[0]], "count": 2}, "count applies only to communities"),
        ({"count": 8}, "only 7 states"),
    ],
)
def test_bad_clusters_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        candidates.clusters(RING, **arguments)


def test_a_placebo_leaves_another_cluster_of_the_same_size():
    options = candidates.clusters(RING, [[0, 1, 2]])
    with pm.Model() as model:
        bihrl.HierarchicalPlanner("walks", RING, options, beta=1, observed=[bihrl.Trajectory([0, 1])])
    for placebo in bihrl.placebos(model, ["2_to_3"], count=20, seed=0).values():
        behaviour = behaviour_of(only_planner(placebo, "").problem.options[0][0], RING)
        starts = np.flatnonzero(behaviour.initiation).tolist()
        assert len(starts) == 3
        assert (starts, behaviour.target.argmax()) != ([0, 1, 2], 3)


@pytest.mark.parametrize("keys", ["clusters = [[0, 1, 2], [3, 4, 5]]", 'clusters = "communities"\ncount = 2'])
def test_a_study_lists_clusters_or_finds_them(keys, tmp_path):
    nx.to_pandas_edgelist(nx.barbell_graph(3, 0)).to_csv(tmp_path / "links.csv", index=False)
    world = 'trajectories = "walks.csv"\n[world]\ngraph = "links.csv"\ndirected = false\ndiscount = 0.9\n'
    study = Study(Path(tmp_path / "study.toml"), f"{world}[[options]]\n{keys}")
    assert [option.name for option in study.options[None]] == ["2_to_3", "3_to_2"]
