import arviz as az
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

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


@pytest.mark.parametrize("shapes", [(1, 40), (30, 0.5)])
def test_a_probability_near_its_bound_that_another_variable_follows(shapes):
    with pm.Model():
        pm.Normal("x", 10 * pm.Beta("p", *shapes), 1)
        draws = bihrl.sample(cores=1, seed=0, progressbar=False)["posterior"]["p"]
    quantiles = draws.copy(data=stats.beta(*shapes).cdf(draws))
    for level in (0.05, 0.5, 0.95):
        is_below = 1.0 * (quantiles < level)
        assert abs(is_below.mean() - level) < 4 * az.mcse(is_below) < 0.2


def test_integers_that_are_not_indicators():
    with pm.Model():
        pm.DiscreteUniform("level", -1, 2, shape=2)
        idata = bihrl.sample(cores=1, seed=0, progressbar=False)
    assert_allclose(np.bincount(idata["posterior"]["level"].values.ravel() + 1) / 8000, 0.25, atol=0.04)
    assert_allclose(idata["exact_mean"]["level"], 0.5)
