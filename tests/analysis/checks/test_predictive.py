"""Predictive checks."""

from functools import partial

import networkx as nx
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bihrl
from worlds import small_model

pytestmark = [pytest.mark.filterwarnings("ignore:the fit.* did not converge")]  # these fits are short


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


def test_the_routes_statistics_are_as_counted_by_hand():
    ring = bihrl.MDP.from_graph(nx.cycle_graph(6), discount=0.9)
    paths = [[0, 1, 0, 1], [0, 1, 2], [0, 5, 4, 3, 2], [3]]
    data = [bihrl.Trajectory(path, subject=number // 2) for number, path in enumerate(paths)]
    found = bihrl.predictive_check(None, small_model((ring, [], data), omega=[], beta=pm.HalfNormal), draws=200, seed=0)
    observed = found["observed"][0].to_series()
    assert_allclose(observed[["turning back", "shortest paths"]], [2 / 6, 2 / 4])
    everyone = np.array([4, 3, 2, 2, 1, 1]) / 13
    each = np.array([[3, 3, 1, 0, 0, 0], [1, 0, 1, 2, 1, 1]]) / [[7], [6]]
    assert_allclose(
        observed["spread between subjects"], np.linalg.norm(each**0.5 - everyone**0.5, axis=1).mean() / 2**0.5
    )


def test_options_without_a_habit_are_flagged_on_walkers_who_seldom_turn_back(problem):
    mdp, options, data = problem
    data = bihrl.simulate(mdp, options, data, omega=[0], beta=0.7, backtracking=-3, seed=0)
    model = small_model((mdp, options, data), omega=pm.HalfNormal, beta=partial(pm.Gamma, mu=1, sigma=0.5))
    idata = bihrl.sample(200, chains=2, seed=0, progressbar=False, model=model)
    assert not bihrl.predictive_check(idata, model, seed=0)["passed"].sel(statistic="turning back")
