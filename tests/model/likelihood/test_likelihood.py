import numpy as np
import pytest
from numpy.testing import assert_allclose

import bihrl
import oracles
from bihrl import Trajectory
from worlds import BACKUPS, Dense, Policy, as_options, deterministic, grid, random_case, small_problem


def assert_equals_procedure_1(world, skills, setting, backup):
    *_, policy = oracles.solve(world, skills, **setting, backup=backup)
    mdp, options, histories = world.mdp(), as_options(skills), oracles.histories(world, 0, 4)
    paths = sorted({states for states, _ in histories})
    for cases in (histories, [(states, None) for states in paths]):
        scores = bihrl.log_likelihood(mdp, options, [Trajectory(*case) for case in cases], **setting, backup=backup)
        assert np.exp(scores).sum() == pytest.approx(1, abs=1e-10)
        checked = np.unique(np.linspace(0, len(cases) - 1, 25).astype(int))
        listed = [oracles.probability(world, skills, policy, *cases[index]) for index in checked]
        assert_allclose(scores[checked], np.log(listed), atol=1e-6)


def test_reference_likelihoods(taxi, skills, reference_rides, expected):
    assert len(expected["likelihoods"]) == 8
    for case in expected["likelihoods"]:
        rides = reference_rides if case["actions_recorded"] else [Trajectory(ride.states) for ride in reference_rides]
        sets = {name: dict.fromkeys(case[name], 1) for name in ("theta", "omega")}
        scores = bihrl.log_likelihood(taxi, skills, rides, **sets, beta=case["beta"], backup=case["backup"])
        assert_allclose(scores, case["log_likelihood"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("seed", range(10))
def test_equals_procedure_1_and_sums_to_one_over_histories(seed, backup):
    assert_equals_procedure_1(*random_case(seed), backup)


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("discount", [0.5, 1])
def test_slippery_chain_with_stochastic_options(discount, backup):
    transitions = np.array([[[0.9, 0.1, 0], [0.2, 0.8, 0]], [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]], np.zeros((2, 3))])
    world = Dense(transitions, np.array([[-3, -4], [-3, 1], [0, 0]]), np.ones((3, 2, 1)), np.arange(3) == 2, discount)
    skills = [
        Policy(np.array([[0.2, 0.8]] * 3), np.array([0.1, 0.4, 0]), np.array([True, True, True])),
        Policy(np.array([[0.6, 0.4]] * 3), np.array([0.9, 0, 0]), np.array([False, True, False])),
    ]
    assert_equals_procedure_1(world, skills, {"theta": np.array([-0.5]), "omega": [1, 1], "beta": 1.2}, backup)


def test_very_different_lengths_score_the_same_together_as_alone():
    world = grid(5, np.random.default_rng(0).normal(size=(25, 4)), discount=0.8)
    mdp, options = world.mdp(), [bihrl.Option.sequence("east, east, south", [1, 1, 2])]
    [long] = bihrl.simulate(mdp, options, [0], beta=0.5, horizon=5000, seed=0)
    cut_inside_option = Trajectory([0, 1, 2], [1, 1])
    trajectories = [*(Trajectory(long.states[: n + 1], long.actions[:n]) for n in (0, 1, 3, 5000)), cut_inside_option]
    together = bihrl.log_likelihood(mdp, options, trajectories, beta=0.5)
    assert_allclose(together, [bihrl.log_likelihood(mdp, options, [own], beta=0.5)[0] for own in trajectories])
    assert together[0] == 0
    assert -np.inf < together[3] < np.log(np.finfo(float).tiny)
    policy = bihrl.plan(mdp, options, beta=0.5).policy.values
    assert np.exp(together[4]) == pytest.approx(policy[0, 4] + policy[0, 1] * (policy[1, 1] + policy[1, 4]))


def test_an_explanation_that_starts_far_behind_can_still_win():
    # The option takes the bad action twice. Choosing it costs β · 1.9 at once; by steps it costs β, and then β again.
    mdp = deterministic([[1, 1], [2, 2]], [[0, -1], [0, -1]], 0.9).mdp()
    twice = bihrl.Option.sequence("twice", [1, 1])
    score = bihrl.log_likelihood(mdp, [twice], [Trajectory([0, 1, 2], [1, 1])], beta=1e4, backup="max")
    assert score[0] == pytest.approx(-1.9e4)


def test_actions_with_one_outcome_are_told_apart_or_summed():
    mdp = grid(2, [-1, -2, -3, -4]).mdp()
    north, west, either = Trajectory([0, 0], [0]), Trajectory([0, 0], [3]), Trajectory([0, 0])
    scores = bihrl.log_likelihood(mdp, (), [north, west, either], beta=0.5)
    assert scores[0] - scores[1] == pytest.approx(0.5 * 3)
    assert scores[2] == pytest.approx(np.logaddexp(scores[0], scores[1]))


def test_options_that_are_off_leave_flat_birl():
    mdp, options, data = small_problem()
    flat = bihrl.log_likelihood(mdp, (), data, beta=1)
    assert_allclose(bihrl.log_likelihood(mdp, options, data, beta=1, omega=np.zeros(4)), flat)


def test_batch_axes_broadcast():
    (mdp, options, data), rng = small_problem(), np.random.default_rng(0)
    theta, omega, beta = rng.normal(size=(2, 1, 3)), rng.random((3, 4)), rng.random((2, 3))
    scores = bihrl.log_likelihood(mdp, options, data, theta=theta, omega=omega, beta=beta)
    assert scores.shape == (2, 3, len(data))
    for i, j in np.ndindex(2, 3):
        alone = bihrl.log_likelihood(mdp, options, data, theta=theta[i, 0], omega=omega[j], beta=beta[i, j])
        assert_allclose(scores[i, j], alone)


def test_each_trajectory_is_scored_under_its_own_group():
    (mdp, options, data), rng = small_problem(), np.random.default_rng(0)
    theta, omega, beta, group = rng.normal(size=(2, 4, 3)), rng.random(4), rng.random(4), [3, 0, 0, 1, 3, 1]
    scores = bihrl.log_likelihood(mdp, options, data, theta=theta, omega=omega, beta=beta, group=group)
    under_every_group = bihrl.log_likelihood(mdp, options, data, theta=theta, omega=omega, beta=beta)
    assert_allclose(scores, under_every_group[:, group, range(6)], atol=1e-6)


def test_tasks_share_features_and_options_by_name():
    (first, first_skills, _), (second, second_skills, _) = random_case(0), random_case(1, discount=0.7)
    mdps = {"one": first.mdp(feature_names="ab"), "two": second.mdp(feature_names="cb", states="wxyz")}
    options = {"one": as_options(first_skills)[:2], "two": as_options(second_skills)[:0:-1]}
    assert bihrl.coords(mdps, options) == {"feature": ["a", "b", "c"], "option": ["o0", "o1", "o3", "o2"]}
    setting = {"theta": [0.5, -1, 2], "omega": [1, 2, 3, 4], "beta": 0.7}
    starts = [Trajectory(["w"], task="two"), Trajectory([0], task="one"), Trajectory(["x"], task="two")]
    data = bihrl.simulate(mdps, options, starts, **setting, horizon=6, seed=0)
    own = {"one": {"theta": [0.5, -1], "omega": [1, 2]}, "two": {"theta": [2, -1], "omega": [3, 4, 2]}}
    alone = [bihrl.log_likelihood(mdps[t.task], options[t.task], [t], **own[t.task], beta=0.7)[0] for t in data]
    assert_allclose(bihrl.log_likelihood(mdps, options, data, **setting), alone, atol=1e-6)
    with pytest.raises(ValueError, match="unknown task 'three'"):
        bihrl.log_likelihood(mdps, options, [Trajectory([0], task="three")], beta=1)


def test_only_states_that_the_trajectories_can_reach_are_solved():
    mdp = deterministic([[2, 2], [1, 2]], [[0, 0], [1, 0]], 1).mdp()  # state 1 has no finite value
    assert bihrl.log_likelihood(mdp, (), [Trajectory([0, 2], [0])], beta=1) == pytest.approx(np.log(0.5))
    with pytest.raises(bihrl.ConvergenceError, match=r"at batch index \(0,\)"):
        bihrl.log_likelihood(mdp, (), [Trajectory([1, 2], [1])], beta=[1])


def test_repeated_trajectories_share_a_score_only_within_their_group():
    mdp, options, data = small_problem()
    unrecorded = Trajectory(data[0].states)
    repeated, group = [data[0], data[1], data[0], unrecorded, data[0]], [0, 0, 1, 0, 0]
    alone = [bihrl.log_likelihood(mdp, options, [own], beta=1 + g)[0] for own, g in zip(repeated, group, strict=True)]
    assert_allclose(bihrl.log_likelihood(mdp, options, repeated, beta=[1, 2], group=group), alone, atol=1e-6)
    assert len(set(alone)) == 4


def test_no_trajectories(taxi):
    assert bihrl.log_likelihood(taxi, (), [], beta=[1, 2]).shape == (2, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"beta": [1, 2], "theta": np.zeros((3, 3))}, r"do not broadcast: theta \(3,\), omega \(\), beta \(2,\)"),
        ({"group": [0, 1]}, "for each of the 6 trajectories"),
        ({"group": [0.5] * 6}, "one integer"),
        ({"group": [-1] * 6}, "0 or more"),
        ({"group": range(6), "beta": [1, 2]}, "group runs up to 5, but beta has only 2 groups"),
    ],
)
def test_bad_axes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        bihrl.log_likelihood(*small_problem(), **{"beta": 1} | arguments)


@pytest.mark.parametrize(
    ("states", "actions", "message"),
    [
        (["x0y0_R_B", "x0y1_R_B", "x0y9_R_B"], "SS", "trajectory 'mine', row 2: unknown state 'x0y9_R_B'"),
        (["x0y0_R_B", "x0y1_R_B"], ["s"], "row 0: unknown action 's'; did you mean 'S'"),
        (["x0y0_R_B", "x1y0_R_B", "x2y0_R_B"], "EE", "row 1: action 'E' in state 'x1y0_R_B' cannot lead to 'x2y0_R_B'"),
        (["x0y0_R_B", "x4y4_R_B"], None, "row 0: no action leads from state 'x0y0_R_B' to 'x4y4_R_B'"),
        (["done", "done"], "N", "goes on after the terminal state 'done'"),
        (["x0y0_R_B"], "NN", "one state more than actions"),
        ([], None, "at least its first state"),
    ],
)
def test_impossible_trajectories_are_named_with_their_row(taxi, states, actions, message):
    with pytest.raises(ValueError, match=message):
        bihrl.log_likelihood(taxi, (), [Trajectory(["done"]), Trajectory(states, actions, id="mine")], beta=1)


def test_an_unavailable_action_is_named():
    mdp = bihrl.MDP.from_arrays([[[1], [0]]], [[0, 0]], discount=0.5, actions=["stay", "fly"])
    with pytest.raises(ValueError, match="action 'fly' is not available in state 0"):
        bihrl.log_likelihood(mdp, (), [Trajectory([0, 0], ["fly"])], beta=1)


def test_an_empty_list_names_no_option(taxi, skills):
    rides = bihrl.simulate(taxi, skills, ["x2y3_R_B"], beta=0.8, seed=0)
    flat = bihrl.log_likelihood(taxi, (), rides, beta=0.8)
    assert bihrl.log_likelihood(taxi, skills, rides, omega=[], beta=0.8) == pytest.approx(flat)
