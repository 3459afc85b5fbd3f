"""Predictive checks."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bihrl
from worlds import small_model


@pytest.fixture(scope="module")
def problem():
    mdp = bihrl.MDP.from_grid(
        "......\n" * 2 + ".mm...\n" * 3 + ".....G", discount=0.95, goal_symbols="G", goal_reward=10
    )
    options = [bihrl.Option.go_to("corner", "x5y0")]
    return mdp, options, bihrl.simulate(mdp, options, ["x0y0", "x2y0"] * 40, theta=[-1], omega=[5], beta=1, seed=0)


@pytest.mark.parametrize("omega", [5, 0], ids=["right", "wrong"])
def test_it_passes_the_right_model_and_flags_a_wrong_one(problem, omega):
    model = small_model(problem, theta=pm.Normal, omega=[omega], beta=partial(pm.Gamma, mu=1, sigma=0.5))
    idata = bihrl.sample(200, chains=2, seed=0, progressbar=False, model=model)
    found = bihrl.predictive_check(idata, model, seed=0)
    assert found["passed"].all() if omega else not found["passed"].sel(statistic="state visits")


def test_the_statistics_are_those_of_the_data_even_where_the_prior_reaches_below_zero(problem):
    found = bihrl.predictive_check(None, small_model(problem, theta=[-2], omega=[1], beta=pm.Normal), draws=200, seed=0)
    lengths = np.array([len(own.actions) for own in problem[2]])
    mud = {f"x{x}y{y}" for x in (1, 2) for y in (2, 3, 4)}
    muddy = np.array(
        [sum(b in mud and a != b for a, b in zip(own.states, own.states[1:], strict=False)) for own in problem[2]]
    )
    assert_allclose(found["observed"][0, :3], [lengths.mean(), lengths.std(), (10 - lengths - 2 * muddy).mean()])
    assert found["visits"].sel(state="x5y5") == 80
    assert found.attrs["stage"] == "prior"
