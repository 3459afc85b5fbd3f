"""Predictive checks flag a right model no more often than their level says."""

import numpy as np
import pymc as pm
from scipy import stats

import bihrl
from worlds import small_model


def test_p_values_are_uniform_under_the_model_that_made_the_data():
    mdp = bihrl.MDP.from_grid(".....\n" * 3 + "....G", discount=0.95, goal_reward=10)
    options = [bihrl.Option.go_to("corner", "x4y0")]
    starts = [bihrl.Trajectory([start], subject=subject) for start in ["x0y0", "x1y2"] * 5 for subject in range(4)]
    rng = np.random.default_rng(0)
    found = []
    for _ in range(100):
        data = bihrl.simulate(mdp, options, starts, beta=0.8, seed=rng)
        model = small_model((mdp, options, data), omega=[1], beta=lambda name, dims: pm.Uniform(name, 0.7999, 0.8001))
        found.append(bihrl.predictive_check(None, model, draws=200, seed=int(rng.integers(2**32)))["p"].to_series())
    p = np.array(found)
    print(dict(zip(found[0].index, (p < 0.01).sum(axis=0).tolist(), strict=True)), (p < 0.1).mean(axis=0))
    assert len(found[0]) == 8
    assert ((p < 0.01).sum(axis=0) <= stats.binom.ppf(0.999, len(p), 0.01)).all()
    low, high = stats.binom.interval(0.999, len(p), 0.1)
    assert ((low <= (p < 0.1).sum(axis=0)) & ((p < 0.1).sum(axis=0) <= high)).all()
