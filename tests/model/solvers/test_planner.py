import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bihrl
import oracles
from oracles import values_by_steps_of
from worlds import BACKUPS, Chunk, as_options, deterministic, grid, random_case, random_policy, random_world

TWO_FIXED_POINTS = deterministic([[3, 3, 2], [1, 3, 3], [1, 2, 1]], [[5, -4, 1], [-4, 3, 5], [0, 1, 0]], 0.9)
PLAIN_ITERATION_CYCLES = deterministic([[1, 2, 3], [2, 2, 2], [1, 0, 2]], [[-5, -5, 1], [0, 4, -1], [-3, -3, -2]], 0.9)


def test_reference_fixed_points_whatever_was_solved_before():
    cases = [
        (TWO_FIXED_POINTS.mdp(), [9.4632442, 4.7273524, 9.458046, 0]),
        (PLAIN_ITERATION_CYCLES.mdp(), [0.6970185, 5.0237562, 1.2534383, 0]),
    ]
    for mdp, values in cases:
        first = bihrl.plan(mdp, beta=1).values
        assert_allclose(first, values, atol=1e-5)
        for beta in (0.1, 30):
            bihrl.plan(mdp, beta=beta)
            assert_array_equal(bihrl.plan(mdp, beta=1).values, first)


@pytest.mark.slow
def test_agrees_with_small_steps_on_thousands_of_deterministic_worlds():
    rng = np.random.default_rng(0)
    for _ in range(3000):
        shape = rng.integers(2, 7), rng.integers(2, 5)
        world = deterministic(rng.integers(shape[0] + 1, size=shape), rng.integers(-5, 6, shape), 0.9)
        beta = rng.choice([0.3, 0.5, 1, 2])
        assert_allclose(bihrl.plan(world.mdp(), beta=beta).values, values_by_steps_of(0.05, world, [], beta), atol=1e-4)


def test_agrees_with_small_steps_on_stochastic_worlds_with_options():
    rng = np.random.default_rng(1)
    for _ in range(500):
        world = random_world(rng, n_states=rng.integers(3, 8))
        world = world._replace(reward=3 * world.reward)
        skills, beta = [random_policy(rng, world) for _ in range(2)], rng.choice([0.3, 1, 3])
        values = bihrl.plan(world.mdp(), as_options(skills), beta=beta).values
        assert_allclose(values, values_by_steps_of(0.05, world, skills, beta), atol=1e-4)


def test_twin_states_keep_equal_values_where_any_difference_would_grow():
    world = deterministic([[1, 2], [2, 1], [1, 2]], [[-4, 2], [-1, 1], [-1, 1]], 0.9)
    for beta in (1, 1.5):
        assert_allclose(bihrl.plan(world.mdp(), beta=beta).values, values_by_steps_of(0.05, world, [], beta), atol=1e-4)


@pytest.mark.parametrize("backup", ["max", "logsumexp"])
@pytest.mark.parametrize("cycle", [1, 2, 3, 5])
def test_an_agent_that_never_finishes_has_the_values_of_the_geometric_series(backup, cycle):
    ring, rewards = np.arange(cycle), np.random.default_rng(cycle).uniform(1, 2, cycle)
    # The first action is the worse, so the solver's lower bound is far from the answer.
    world = deterministic(np.tile((ring + 1) % cycle, (2, 1)).T, np.column_stack([rewards - 3, rewards]), 0.999)
    earned = rewards if backup == "max" else np.logaddexp(rewards - 3, rewards)
    wanted = np.linalg.solve(np.eye(cycle) - 0.999 * np.roll(np.eye(cycle), 1, axis=1), earned)
    plan = bihrl.plan(world.mdp(), beta=1, backup=backup)
    assert_allclose(plan.values[:cycle], wanted, atol=1e-4)
    assert plan.sweeps < (100 if cycle < 5 else 25_000)  # plain iteration takes about 18,000


@pytest.mark.parametrize("weight", [1e3, 1e6, 1e12])
def test_converges_where_long_steps_overshoot(weight):
    # The more that a poor way of staying put is preferred, the more steeply B(V) falls as V rises.
    world, skills = deterministic([[1, 0]], [[0, -0.5 * np.log(weight)]], 0.9), [Chunk((1,))]
    setting = {"theta": np.zeros(0), "omega": [weight], "beta": 1}
    plan = bihrl.plan(world.mdp(), as_options(skills), **setting)
    assert_allclose(plan.values, oracles.solve(world, skills, **setting)[0], atol=1e-6)
    assert plan.sweeps < 200


def test_the_fixed_point_can_jump_as_beta_moves():
    mdp, low, high = TWO_FIXED_POINTS.mdp(), 0.5, 1.0
    middle_value = sum(bihrl.plan(mdp, beta=beta).values[2] for beta in (low, high)) / 2
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (middle, high) if bihrl.plan(mdp, beta=middle).values[2] < middle_value else (low, middle)
    betas = low + (high - low) * np.arange(-1, 3)
    before, across, after = np.diff(bihrl.log_likelihood(mdp, (), [bihrl.Trajectory([0, 2], [2])], beta=betas)[:, 0])
    assert across > 20 * max(abs(before), abs(after))
    for beta in (low, high):
        wanted = values_by_steps_of(0.05, TWO_FIXED_POINTS, [], beta)
        assert_allclose(bihrl.plan(mdp, beta=beta).values, wanted, atol=1e-4)


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("seed", range(8))
def test_values_q_and_policy_equal_the_dense_solution(seed, backup):
    world, skills, setting = random_case(seed)
    values, q, policy = oracles.solve(world, skills, **setting, backup=backup)
    plan = bihrl.plan(world.mdp(), as_options(skills), **setting, backup=backup)
    offered = np.column_stack([world.available, *(oracles.starts(world, skill) for skill in skills)])
    assert_allclose(plan.values, values, atol=1e-6)
    assert_allclose(plan.q, np.where(offered, q, np.nan), atol=1e-6)
    assert_allclose(plan.policy, policy, atol=1e-6)
    assert plan.residual <= 1e-7


def test_hand_solved_choice_between_two_exits():
    mdp = deterministic([[1, 1]], [[1, 0]], 1).mdp(states=["here", "end"], actions=["good", "bad"])
    assert bihrl.plan(mdp, beta=2, backup="max").values[0] == pytest.approx(1)
    assert bihrl.plan(mdp, beta=2, backup="logsumexp").values[0] == pytest.approx(np.log(np.e**2 + 1) / 2)
    plan = bihrl.plan(mdp, beta=2)
    assert_allclose([plan.values[0], plan.policy.sel(state="here", choice="good")], 1 / (1 + np.e**-2))
    assert bihrl.plan(mdp, beta=0).values[0] == pytest.approx(0.5)


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("beta", [1e-6, 1, 1e3])
@pytest.mark.parametrize(
    "world",
    [grid(17, 0), grid(5, 15), grid(5, -20), grid(5, np.random.default_rng(0).choice([15, -20], (25, 4)))],
    ids=["open", "all good", "all bad", "mixed"],
)
def test_extreme_rewards_and_betas_stay_finite(world, beta, backup):
    mdp = world.mdp()
    plan = bihrl.plan(mdp, beta=beta, backup=backup)
    assert np.isfinite(plan.values).all()
    assert_allclose(plan.policy.sum("choice"), 1)
    worst = int(np.argmin(plan.q.values[7]))
    step = bihrl.Trajectory([7, world.transitions[7, worst].argmax()], [worst])
    logits = beta * (plan.q.values[7] - plan.q.values[7].max())
    wanted = logits[worst] - np.log(np.exp(logits).sum())
    assert bihrl.log_likelihood(mdp, (), [step], beta=beta, backup=backup)[0] == pytest.approx(wanted, rel=1e-6)


@pytest.mark.parametrize("terminals", [(), (0,), (0, 8)])
def test_plans_with_any_number_of_terminal_states(terminals):
    world = grid(3, -1, terminals=terminals)
    values, _, _ = oracles.solve(world, [], theta=np.zeros(0), omega=[], beta=1)
    assert_allclose(bihrl.plan(world.mdp(), beta=1).values, values, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_tolerance_scales_with_the_rewards(scale):
    world = grid(4, -1, terminals=[0])
    scaled = bihrl.plan(world._replace(reward=scale * world.reward).mdp(), beta=1 / scale)
    assert_allclose(scaled.values / scale, bihrl.plan(world.mdp(), beta=1).values, atol=1e-6)


def test_labelled_parameters_are_read_by_label(taxi, skills):
    theta = pd.Series(np.linspace(0, 1, 25), taxi.feature_names)
    wanted = bihrl.plan(taxi, skills, beta=1, theta=theta.to_numpy(), omega=np.eye(16)[0]).values
    for given in (theta[::-1], theta[::-1].to_xarray(), theta.to_dict()):
        assert_array_equal(bihrl.plan(taxi, skills, beta=1, theta=given, omega=["go_x0y0"]).values, wanted)
    with pytest.raises(ValueError, match="its labels must be exactly the features"):
        bihrl.plan(taxi, beta=1, theta=theta.rename({"x0y0": "home"}))


def test_a_looser_tolerance_ends_sooner(taxi):
    loose, tight = (bihrl.plan(taxi, beta=0.8, tolerance=tolerance) for tolerance in (1e-3, 1e-12))
    assert tight.residual < 1e-11 < loose.residual < 1e-2
    assert loose.sweeps < tight.sweeps


@pytest.mark.parametrize("backup", BACKUPS)
def test_a_cycle_that_pays_at_discount_1_raises(backup):
    mdp = deterministic([[0, 1]], [[1, 0]], 1).mdp()
    with pytest.raises(bihrl.ConvergenceError, match="did not converge"):
        bihrl.plan(mdp, beta=1, backup=backup)


def test_too_few_sweeps_raise(taxi):
    with pytest.raises(bihrl.ConvergenceError, match="residual"):
        bihrl.plan(taxi, beta=0.8, max_sweeps=20)


def test_a_world_whose_only_state_is_terminal():
    assert bihrl.plan(bihrl.MDP.from_arrays([[[0]]], [[0]], discount=1, terminal=[True]), beta=1).values == [0]


def test_a_large_sparse_world_is_never_made_dense():
    n = 100_000  # dense, its transitions would take 320 GB
    successor = np.clip(np.arange(n)[:, None] + [1, -1, 300, -300], 0, n - 1)
    transitions = sparse.coo_array((np.ones(4 * n), (*np.indices((n, 4)).reshape(2, -1), successor.ravel())), (n, 4, n))
    mdp = bihrl.MDP.from_arrays(transitions, -np.ones((n, 4)), discount=0.8, terminal=np.arange(n) == n - 1)
    forward = np.broadcast_to([1.0, 0, 0, 0], (n, 4))
    options = [
        bihrl.Option.from_policy("to the end", forward, np.zeros(n)),
        bihrl.Option.from_policy("to a multiple of 10", forward, np.arange(n) % 10 == 0),
    ]
    plan = bihrl.plan(mdp, options, beta=1, backup="max")
    assert_allclose(plan.values[[0, -3, -2]], [-5, -1, -1], atol=1e-6)
    assert plan.q.sel(state=n - 3, choice="to the end") == pytest.approx(-1.8)
    assert plan.q.sel(state=n - 12, choice="to a multiple of 10") == pytest.approx(-1 - 0.8 - 0.64)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"beta": -1}, "beta must be finite and not negative"),
        ({"beta": np.inf}, "beta must be finite"),
        ({"beta": np.nan}, "beta must be finite"),
        ({"beta": "high"}, "beta must be an array of numbers"),
        ({"beta": 0, "backup": "logsumexp"}, "beta must be above 0"),
        ({"beta": [1, 2]}, "one setting"),
        ({"backup": "boltzman"}, "did you mean 'boltzmann'"),
        ({"theta": [1, 2]}, r"one entry per feature \(25\)"),
        ({"theta": {"x9y9": 1}}, "unknown feature 'x9y9'"),
        ({"theta": {"x1y1": np.nan}}, "feature 'x1y1' is nan"),
        ({"omega": {"go_x0y0": -1}}, "option 'go_x0y0' must be 0 or more, not -1"),
        ({"tolerance": 0}, "tolerance must be a positive number"),
        ({"max_sweeps": 1.5}, "max_sweeps must be a whole number"),
    ],
)
def test_bad_arguments_are_named(taxi, skills, arguments, message):
    with pytest.raises(ValueError, match=message):
        bihrl.plan(taxi, skills, **{"beta": 1} | arguments)
