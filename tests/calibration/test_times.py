"""Calibration of δ and of slopes, on times that are drawn here and not by bihrl. Only `make calibrate` runs this."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import stats

import bihrl

FITS, LEVEL, SIGMA = 100, 0.01, 0.3
YARD = bihrl.MDP.from_grid("....\n....\n...G", discount=0.95, goal_reward=5)
OPTIONS = [bihrl.Option.go_to("gate", "x3y0"), bihrl.Option.go_to("shed", "x0y2")]
BLOCK = np.repeat([0, 1, 2], 8)
PRIOR_SD = {"delta": 0.3, "mu": 0.5, "first": 0.5, "back": 0.5, "growth": 0.5}


@pytest.fixture(autouse=True)
def _uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):  # each fit has its own graph, and is over in a second
        yield


def timed_walks(truth, rng):
    omega = np.exp(truth["growth"] * np.arange(3))[:, None] * [1, 1]
    walks = bihrl.simulate(YARD, OPTIONS, ["x0y0", "x1y1"] * 12, omega=omega, beta=0.6, group=BLOCK, seed=rng)
    timed = []
    for walk in walks:
        mean = np.full(len(walk.actions), truth["mu"] - truth["delta"])
        mean[[segment.start for segment in walk.segments]] += truth["delta"]
        mean[0] += truth["first"]
        states = np.array(walk.states)
        mean[1:] += truth["back"] * ((states[2:] == states[:-2]) & (states[2:] != states[1:-1]))
        timed.append(bihrl.Trajectory(walk.states, walk.actions, extra={"rt": tuple(rng.lognormal(mean, SIGMA))}))
    return timed


def draws_of(names, walks, rng):
    """Fit these parameters, and hold the others at 0."""
    with pm.Model():
        given = dict.fromkeys(PRIOR_SD, 0.0) | {name: pm.Normal(name, 0, PRIOR_SD[name]) for name in names}
        omega = pm.math.exp(given.pop("growth") * np.arange(3))[:, None] * np.ones(2)
        times = bihrl.lognormal_times(walks, "rt", slopes={"back": given.pop("back")}, sigma=SIGMA, **given)
        bihrl.HierarchicalPlanner(
            "walks", YARD, OPTIONS, omega=omega, beta=0.6, group=BLOCK, step_logp=times, observed=walks
        )
        posterior = bihrl.sample(200, tune=80, chains=1, seed=int(rng.integers(2**32)), progressbar=False)["posterior"]
    return np.column_stack([posterior[name][0] for name in names])


def test_the_ranks_of_delta_and_the_slopes_are_uniform():
    rng = np.random.default_rng(0)
    ranks = []
    for _ in range(FITS):
        truth = {name: rng.normal(0, sd) for name, sd in PRIOR_SD.items()}
        drawn = draws_of(PRIOR_SD, timed_walks(truth, rng), rng)[::2]
        ranks.append(((drawn < list(truth.values())).sum(axis=0) + rng.random(len(truth))) / (len(drawn) + 1))
    p = stats.kstest(ranks, "uniform", axis=0).pvalue
    inside = (abs(np.array(ranks) - 0.5) < 0.45).sum(axis=0)
    print(f"p of ranks {dict(zip(PRIOR_SD, p.round(3).tolist(), strict=True))}; in the 90% interval {inside}")
    assert p.min() * len(p) > LEVEL


def times_the_interval_holds_zero(names, count):
    rng = np.random.default_rng(0)
    truth = {"delta": 0.0, "mu": 0.0, "first": 0.5, "back": 0.3, "growth": 0.0}
    intervals = [np.quantile(draws_of(names, timed_walks(truth, rng), rng)[:, 0], [0.05, 0.95]) for _ in range(count)]
    held = sum(low < 0 < high for low, high in intervals)
    print(f"with {names}, the 90% interval holds 0 in {held} of {count}")
    return held


def test_slow_first_steps_and_slow_turning_back_do_not_pass_for_delta():
    low, high = stats.binom.interval(1 - LEVEL, FITS, 0.9)
    assert low <= times_the_interval_holds_zero(["delta", "mu", "first", "back"], FITS) <= high


def test_they_do_without_terms_of_their_own():
    assert times_the_interval_holds_zero(["delta", "mu"], 10) < stats.binom.ppf(LEVEL, 10, 0.9)
