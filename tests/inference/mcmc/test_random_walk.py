import arviz as az
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bihrl


def test_strongly_correlated_variables_of_unlike_scales_from_a_distant_start():
    scales = np.array([0.01, 1, 0.1])
    covariance = (0.95 + 0.05 * np.eye(3)) * np.outer(scales, scales)
    with pm.Model():
        x = pm.Normal("x", 0, 10, shape=3)
        pm.MvNormal("seen", x, covariance, observed=[1, 2, 3])
        pm.Gamma("positive", 3, 2)
        idata = bihrl.sample(cores=1, seed=0, progressbar=False)
    wanted = np.linalg.inv(np.linalg.inv(covariance) + np.eye(3) / 100)
    draws = idata["posterior"]["x"]
    assert bihrl.diagnose(idata).converged
    assert (
        abs(draws.mean(("chain", "draw")) - wanted @ np.linalg.solve(covariance, [1, 2, 3])) < 4 * az.mcse(draws)
    ).all()
    assert_allclose(np.cov(np.concatenate(draws.values), rowvar=False), wanted, rtol=0.15)
    assert idata["posterior"]["positive"].mean() == pytest.approx(1.5, abs=0.1)


def test_integers_that_are_not_indicators():
    with pm.Model():
        pm.DiscreteUniform("level", -1, 2, shape=2)
        idata = bihrl.sample(cores=1, seed=0, progressbar=False)
    assert_allclose(np.bincount(idata["posterior"]["level"].values.ravel() + 1) / 8000, 0.25, atol=0.04)
    assert_allclose(idata["exact_mean"]["level"], 0.5)
