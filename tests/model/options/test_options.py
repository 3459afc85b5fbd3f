import numpy as np
import pytest
from numpy.testing import assert_allclose

import bihrl
import oracles
from bihrl import Option
from bihrl.model.options import series
from worlds import Policy, as_options, deterministic, grid

CORRIDOR = deterministic([[0, 1], [0, 2], [1, 3]], -np.ones((3, 2)), 1).mdp(states="abcd", actions=["left", "right"])
LEFT, RIGHT, NEVER = np.eye(2)[[0] * 4], np.eye(2)[[1] * 4], np.zeros(4)


def test_an_option_takes_a_step_even_where_it_would_end_and_ends_with_the_episode():
    options = [
        Option.from_policy("one step", RIGHT, np.ones(4)),
        Option.from_policy("on and on", LEFT * 0.5 + RIGHT * 0.5, NEVER),
    ]
    q = bihrl.plan(CORRIDOR, options, beta=1, backup="max").q.sel(state=["a", "b", "c"])
    assert_allclose(q.sel(choice="one step"), q.sel(choice="right"))
    assert_allclose(q.sel(choice="on and on"), [-12, -10, -6])  # a random walk's expected steps


def test_rows_where_the_option_never_acts_are_ignored():
    policy = np.array([[0, 1], [0, 0], [np.nan, 7], [-1, 0]])
    option = Option.from_policy("to b", policy, [0, 1, 0, np.nan], np.arange(4) == 0)
    q = bihrl.plan(CORRIDOR, [option], beta=1, backup="max").q
    assert_allclose(q.sel(choice="to b"), [-3, np.nan, np.nan, np.nan])


def test_the_series_for_large_models_is_as_exact_as_the_direct_solve(monkeypatch):
    monkeypatch.setattr(series, "MAX_OPTION_ENTRIES", 5000)  # under 144 states × 144 exits
    world = grid(12, np.random.default_rng(0).normal(size=(144, 4)), discount=0.8)
    skills = [Policy(np.eye(4)[[1] * 144], np.full(144, 0.2), np.ones(144, bool))]
    _, q, _ = oracles.solve(world, skills, theta=np.zeros(0), omega=[1], beta=1, backup="max")
    assert_allclose(bihrl.plan(world.mdp(), as_options(skills), beta=1, backup="max").q, q, atol=1e-6)
    wander = Option.from_policy("wander", np.full((144, 4), 0.25), np.full(144, 0.2))
    with pytest.raises(ValueError, match=r"option 'wander': .* entries in its model pass the limit"):
        bihrl.plan(world.mdp(), [wander], beta=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([Option.from_policy("o", LEFT, NEVER)], "option 'o': from state 'a' it runs for ever"),
        ([Option.from_policy("o", 0.9 * RIGHT, NEVER)], "option 'o': it can act in state 'a', but its policy"),
        ([Option.from_policy("o", 2 * RIGHT - LEFT, NEVER)], "option 'o': it can act in state 'a', but its policy"),
        ([Option.from_policy("o", RIGHT.T, NEVER)], r"policy must have the axes \[state, action\], here \(4, 2\)"),
        ([Option.from_policy("o", RIGHT, [0, 2, 0, 0])], "termination in state 'b' is 2.0"),
        ([Option.sequence("o", ["right", "rihgt"])], "option 'o': unknown action 'rihgt'; did you mean 'right'"),
        ([Option.sequence("o", ["left"])] * 2, "'o' occurs more than once"),
        ([Option.sequence("left", ["left"])], "has the name of an action"),
        (Option.sequence("o", ["left"]), "must be a sequence of Option"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        bihrl.plan(CORRIDOR, options, beta=1)


def test_a_policy_on_an_unavailable_action_is_refused():
    mdp = bihrl.MDP.from_arrays([[[1], [0]]], [[0, 0]], discount=0.5)
    with pytest.raises(ValueError, match="sum to 1 over the available actions"):
        bihrl.plan(mdp, [Option.from_policy("o", [[0.5, 0.5]], [1])], beta=1)


def test_one_name_cannot_be_two_kinds_of_option():
    options = {1: [Option.sequence("o", ["left", "left"])], 2: [Option.from_policy("o", RIGHT, NEVER)]}
    with pytest.raises(ValueError, match="option 'o' must be a policy in every task"):
        bihrl.log_likelihood({1: CORRIDOR, 2: CORRIDOR}, options, [], beta=1)
