"""Perseveration, backtracking and lapses."""

from collections import Counter

import networkx as nx
import numpy as np
import pytest
from scipy.stats import chisquare

import bihrl
import oracles
from worlds import as_options, grid, random_case

HABITS = [
    {"perseveration": 1.3, "lapse": 0.15, "repeats": "previous"},
    {"perseveration": 1.3, "lapse": 0.15, "repeats": "state"},
    {"backtracking": -1.7},
    {"perseveration": -0.6, "lapse": 0.15, "backtracking": 2.1, "repeats": "state"},
]


@pytest.mark.parametrize("habits", HABITS)
@pytest.mark.parametrize("seed", range(3))
def test_histories_match_brute_force_sum_to_one_and_are_drawn_as_often(seed, habits):
    world, skills, setting = random_case(seed)
    mdp, options, histories = world.mdp(), as_options(skills), oracles.histories(world, 0, 3)
    setting_with_habits = setting | habits
    walks = [bihrl.Trajectory(*own) for own in histories]
    found = np.exp(bihrl.log_likelihood(mdp, options, walks, **setting_with_habits))
    assert found.sum() == pytest.approx(1)

    policy = oracles.solve(world, skills, **setting)[2]
    bent = [oracles.bent_policies(world, policy, *own, **habits) for own in histories]
    wanted = [oracles.probability(world, skills, steps, *own) for steps, own in zip(bent, histories, strict=True)]
    assert found == pytest.approx(wanted, rel=1e-6)

    drawn = bihrl.simulate(mdp, options, [0] * 20_000, **setting_with_habits, horizon=3, seed=seed)
    counts = Counter((own.states, own.actions) for own in drawn)
    seen, common = np.array([counts[own] for own in histories]), found * len(drawn) >= 5
    pooled = [[*own[common], own[~common].sum() + 1] for own in (seen, found * len(drawn))]
    assert chisquare(*pooled).pvalue > 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_backtracking_needs_no_recorded_actions(seed):
    world, skills, setting = random_case(seed)
    histories = oracles.histories(world, 0, 3)
    policy = oracles.solve(world, skills, **setting)[2]
    wanted = Counter()
    for states, actions in histories:
        bent = oracles.bent_policies(world, policy, states, actions, backtracking=-1.7, lapse=0.1)
        wanted[states] += oracles.probability(world, skills, bent, states, actions)
    paths = list(map(bihrl.Trajectory, wanted))
    found = bihrl.log_likelihood(world.mdp(), as_options(skills), paths, **setting, backtracking=-1.7, lapse=0.1)
    assert np.exp(found) == pytest.approx(list(wanted.values()), rel=1e-6)


def test_backtracking_serves_a_graph_whose_actions_have_no_shared_names():
    ring = bihrl.MDP.from_graph(nx.cycle_graph(4), discount=0.9)
    paths = [bihrl.Trajectory([0, 1, 0]), bihrl.Trajectory([0, 1, 2])]
    scores = bihrl.log_likelihood(ring, (), paths, beta=1, backtracking=np.log(1 / 3))
    assert np.exp(scores) == pytest.approx([0.5 * 0.25, 0.5 * 0.75])


def test_a_subject_remembers_across_trajectories_and_tasks_in_data_order():
    stay = bihrl.MDP.from_arrays(np.ones((1, 2, 1)), [[0, 0]], discount=0.5, actions=["a", "b"])
    swapped = bihrl.MDP.from_arrays(np.ones((1, 2, 1)), [[0, 0]], discount=0.5, actions=["b", "a"])
    steps = [("ann", "two", "a"), ("bob", "one", "a"), ("ann", "one", "a"), ("ann", "two", "b"), (None, "one", "b")]
    walks = [bihrl.Trajectory([0, 0], [action], subject=subject, task=task) for subject, task, action in steps]
    tasks, setting = {"one": stay, "two": swapped}, {"beta": 1, "perseveration": np.log(3), "repeats": "state"}
    assert np.exp(bihrl.log_likelihood(tasks, (), walks, **setting)) == pytest.approx([0.5, 0.5, 0.75, 0.25, 0.5])
    drawn = bihrl.simulate(tasks, (), walks * 20, **setting | {"perseveration": 40}, horizon=1, seed=0)
    assert len({own.actions for own in drawn if own.subject == "ann"}) == 1
    assert len({own.actions for own in drawn if own.subject is None}) == 2


def test_actions_may_follow_from_the_states_but_must_be_known():
    mdp = grid(3, -1).mdp()
    recorded = bihrl.Trajectory([0, 1, 2], [1, 1])
    scores = bihrl.log_likelihood(mdp, (), [recorded, bihrl.Trajectory(recorded.states)], beta=1, perseveration=2)
    assert scores[0] == scores[1] > bihrl.log_likelihood(mdp, (), [recorded], beta=1)
    with pytest.raises(ValueError, match="trajectory 'corner', row 1: several actions fit"):
        bihrl.log_likelihood(mdp, (), [bihrl.Trajectory([1, 0, 0], id="corner")], beta=1, perseveration=2)


def test_it_says_so_where_no_action_can_repeat():
    ring, walks = bihrl.MDP.from_graph(nx.cycle_graph(4), discount=0.9), [bihrl.Trajectory([0, 1])]
    with pytest.raises(ValueError, match="twice in a row"):
        bihrl.log_likelihood(ring, (), walks, beta=1, perseveration=1)
    assert bihrl.log_likelihood(ring, (), walks, beta=1, perseveration=1, repeats="state") == pytest.approx(np.log(0.5))
    with pytest.raises(ValueError, match="lapse must be a probability"):
        bihrl.log_likelihood(ring, (), walks, beta=1, lapse=1.5)
