"""PyMC's own gradient methods on a planner, against quadrature."""

from functools import partial

import arviz as az
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bihrl
from oracles import binary_vectors, subset_prior
from worlds import small_model, small_problem


@pytest.mark.slow
def test_nuts_and_policy_walk_in_one_model_agree_with_quadrature():
    problem, direction = small_problem(n_trajectories=8), np.array([1.0, 0, 0])
    priors = {
        "theta": lambda name, dims: pm.Normal(name) * direction,
        "beta": partial(pm.Gamma, mu=0.7, sigma=0.3),
        "backup": "logsumexp",
    }
    with small_model(problem, **priors):
        idata = pm.sample(tune=400, chains=2, cores=1, random_seed=0, compute_convergence_checks=False, quiet=True)
    assert {"tree_depth", "omega_accepted"} <= set(idata["sample_stats"].data_vars)

    theta, beta, sets = np.linspace(-4, 5, 46), np.linspace(0.02, 2.5, 50), binary_vectors(4)
    grid = {"theta": theta[:, None, None, None] * direction, "beta": beta[:, None], "omega": sets}
    joint = np.exp(bihrl.log_likelihood(*problem, **grid, backup="logsumexp").sum(-1))  # [theta, beta, set]
    prior_of_beta = stats.gamma((0.7 / 0.3) ** 2, scale=0.3**2 / 0.7).pdf(beta)
    joint *= np.einsum("t,b,s->tbs", stats.norm.pdf(theta), prior_of_beta, subset_prior(4, 2, "set"))
    for axis, (name, values) in enumerate({"theta": theta, "beta": beta, "omega": sets}.items()):
        draws, marginal = idata["posterior"][name], joint.sum(tuple({0, 1, 2} - {axis})) / joint.sum()
        assert az.ess(draws).min() > 400
        assert (abs(draws.mean(("chain", "draw")) - marginal @ values) < 4 * az.mcse(draws)).all()
    assert_allclose(idata["posterior"]["theta"].std() ** 2, np.cov(theta, aweights=joint.sum((1, 2)), ddof=0), rtol=0.2)


def test_find_map_reaches_the_mode_that_a_search_without_gradients_finds():
    problem, fixed = small_problem(n_trajectories=20), {"omega": [1, 0, 1, 0], "beta": 0.6, "backup": "logsumexp"}
    with small_model(problem, theta=pm.Normal, **fixed):
        found = pm.find_MAP(use_grad=True, jitter=False, return_inferencedata=True, progressbar=False)

    def loss(theta):
        return theta @ theta / 2 - bihrl.log_likelihood(*problem, theta=theta, **fixed).sum()

    wanted = optimize.minimize(loss, np.zeros(3), method="Nelder-Mead", options={"xatol": 1e-6})
    assert_allclose(found["posterior"]["theta"].squeeze(), wanted.x, atol=1e-3)
