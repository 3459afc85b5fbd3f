"""Batches, groups and goals are all jobs, and either back end gives each of them the oracle's plan."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

import bihrl
import oracles
from worlds import BACKUPS, Dense, Policy, as_options, deterministic, random_case


def one_exit_case(seed, n_states=6):
    """A deterministic world with features, and noisy options that each end in one state or with the episode."""
    rng = np.random.default_rng(seed)
    successor = rng.integers(n_states + 1, size=(n_states, 3))
    successor[:, 0] = (np.arange(n_states) + 1) % n_states
    world = deterministic(successor, rng.normal(-1, 1, successor.shape), 0.9)
    world = world._replace(features=rng.normal(size=(*world.reward.shape, 2)))
    states = np.arange(n_states + 1)
    skills = [Policy(rng.dirichlet(np.ones(3), len(states)), 1.0 * (states == end), states != end) for end in (1, 4)]
    return world, skills


def random_settings(rng, count):
    omega = rng.uniform(0.3, 3, (count, 2)) * (rng.random((count, 2)) < 0.7)
    return {"theta": rng.normal(0, 0.5, (count, 2)), "omega": omega, "beta": rng.uniform(0.3, 1.5, count)}


def oracle_scores(world, skills, policy, histories):
    return np.log([oracles.probability(world, skills, policy, *history) for history in histories])


def ran_in_job_lanes(outcomes):
    return np.concatenate(outcomes)["lane_bytes"] > 0


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("seed", range(2))
def test_a_batch_and_groups_equal_the_oracle(seed, backup, back_end, outcomes):
    world, skills = one_exit_case(seed)
    settings = random_settings(np.random.default_rng(seed), 11)
    histories = oracles.histories(world, 0, 3)
    paths = [bihrl.Trajectory(*history) for history in histories]
    mdp, options = world.mdp(), as_options(skills)
    batch = bihrl.log_likelihood(mdp, options, paths, **settings, backup=backup)
    for number, scores in enumerate(batch):
        setting = {name: values[number] for name, values in settings.items()}
        policy = oracles.solve(world, skills, **setting, backup=backup)[2]
        assert_allclose(scores, oracle_scores(world, skills, policy, histories), atol=1e-6)

    group = np.arange(len(paths)) % len(batch)
    grouped = bihrl.log_likelihood(mdp, options, paths, **settings, group=group, backup=backup)
    assert_allclose(grouped, batch[group, np.arange(len(paths))], atol=1e-6)
    assert (ran_in_job_lanes(outcomes) == (back_end == "job lanes")).all()


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("case", ["one exit", "stochastic"])
@pytest.mark.parametrize("seed", range(3))
def test_options_that_see_the_goal_are_valued_as_in_a_copy_of_the_world(seed, case, backup, back_end, outcomes):
    if case == "stochastic":
        world, skills, setting = random_case(seed)
    else:
        world, skills = one_exit_case(seed)
        setting = {"theta": np.array([0.3, -0.4]), "omega": [0.5, 2], "beta": 0.8}
    paths, wanted = [], []
    for goal in np.flatnonzero(~world.terminal)[1:].tolist():
        copy = oracles.with_goal(world, goal, 4)
        values, _, policy = oracles.solve(copy, skills, **setting, backup=backup)
        plan = bihrl.plan(world.mdp().with_goal(goal, reward=4), as_options(skills), **setting, backup=backup)
        assert_allclose(plan.values, values, atol=1e-6)
        histories = oracles.histories(copy, 0, 2)
        paths += [bihrl.Trajectory(*history, goal=goal) for history in histories]
        wanted.extend(oracle_scores(copy, skills, policy, histories))
    tasks = bihrl.goal_tasks(world.mdp(), paths, reward=4)
    outcomes.clear()
    assert_allclose(bihrl.log_likelihood(tasks, as_options(skills), paths, **setting, backup=backup), wanted, atol=1e-6)
    assert (ran_in_job_lanes(outcomes) == (back_end == "job lanes" and case == "one exit")).all()


def test_an_option_that_only_the_goal_stops_is_valued_without_a_discount():
    world = deterministic([[1, 1], [2, 0], [0, 0]], -np.ones((3, 2)), 1)
    world = Dense(world.transitions[:3, :, :3], world.reward[:3], world.features[:3], world.terminal[:3], 1)
    round_the_ring = Policy(np.tile([1.0, 0], (3, 1)), np.zeros(3), np.ones(3, bool))
    setting = {"theta": np.zeros(0), "omega": [2], "beta": 1}
    plan = bihrl.plan(world.mdp().with_goal(2, reward=3), as_options([round_the_ring]), **setting)
    assert_allclose(plan.values, oracles.solve(oracles.with_goal(world, 2, 3), [round_the_ring], **setting)[0], 0, 1e-6)


@pytest.mark.parametrize("back_end", ["job lanes"], indirect=True)
def test_job_lanes_agree_with_small_steps_on_thousands_of_solves(back_end, outcomes):
    rng = np.random.default_rng(2)
    betas = np.array([0.3, 0.5, 1, 2])
    for _ in range(500):
        shape = rng.integers(2, 7), rng.integers(2, 5)
        world = deterministic(rng.integers(shape[0] + 1, size=shape), rng.integers(-5, 6, shape), 0.9)
        pairs = list(np.ndindex(*shape))
        steps = [bihrl.Trajectory([s, int(world.transitions[s, a].argmax())], [a]) for s, a in pairs]
        for beta, scores in zip(betas, bihrl.log_likelihood(world.mdp(), (), steps, beta=betas), strict=True):
            q = world.reward + world.discount * world.transitions @ oracles.values_by_steps_of(0.05, world, [], beta)
            assert_allclose(scores, log_softmax(beta * q[:-1], axis=1).ravel(), atol=1e-4)
    assert ran_in_job_lanes(outcomes).mean() > 0.95
