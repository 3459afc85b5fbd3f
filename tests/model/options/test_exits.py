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
from bihrl._study.hypotheses import hypotheses_of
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


def test_crossing_is_the_chance_of_changing_cluster():
    room = MDP.from_grid("...\n..G", discount=1e-9, step_reward=0, slip=0.2)
    mdp = candidates.with_crossing(room, [["x0y0", "x1y0"], ["x2y0"]])
    for world in (mdp, mdp.with_goal("x0y1", reward=0)):
        q = bihrl.plan(world, beta=1, theta={"crossing": 1}).q
        assert_allclose(q.sel(state="x1y0"), [0.1, 0.9, 0.9, 0.1], atol=1e-6)  # north, east, south, west
        assert_allclose(q.sel(state="x1y1"), [0.8, 0.1, 0, 0.1], atol=1e-6)  # the unlisted states are one outside


def crossings_in(study):
    """The steps of a line of states that count as crossings, by their lower end; None if there is no such feature."""
    [mdp] = only_planner(study.model, "").problem.bases
    if "crossing" not in mdp.feature_names:
        return None
    q = bihrl.plan(mdp.with_discount(1e-9), beta=1, theta={"crossing": 2}).q.to_series()
    return {min(step) for step in q[q > 0].index}


@pytest.mark.parametrize(
    ("keys", "theta", "has_it"),
    [
        ("", '{ dist = "Normal", mu = 0, sigma = 1 }', True),
        ("state_features.wet = [0]", '{ dist = "Normal", mu = 0, sigma = 1 }', False),
        ("state_features.wet = [0]", "{ crossing = -1 }", True),
        ("state_features.wet = [0]\ncrossing = true", '{ dist = "Normal", mu = 0, sigma = 1 }', True),
    ],
)
def test_a_studys_rivals_restate_or_keep_its_boundaries(keys, theta, has_it, tmp_path):
    nx.to_pandas_edgelist(nx.path_graph(4)).to_csv(tmp_path / "links.csv", index=False)
    (tmp_path / "walks.csv").write_text('path\n"[0, 1, 2]"\n')
    text = f"""trajectories = "walks.csv"
        options = [{{ clusters = [[0, 1], [2, 3]] }}]
        priors = {{ theta = {theta}, omega = 1, beta = {{ dist = "LogNormal", mu = 0, sigma = 1 }} }}
        [hypotheses]
        moved.options = [{{ clusters = [[0], [1, 2, 3]] }}]
        cost_alone.options = []
        other_cost = {{ options = [], world.crossing = [[3]] }}
        [world]\ngraph = "links.csv"\ndirected = false\ndiscount = 0.9\n{keys}"""
    study = Study(tmp_path / "study.toml", text)
    found = [crossings_in(some) for some in (study, *hypotheses_of(study).values())]
    assert found == ([{"1"}, {"0"}, {"1"}, {"2"}] if has_it else [None, None, None, {"2"}])
