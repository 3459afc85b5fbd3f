"""Shared variables that move with the subjects' rows carried along, against quadrature."""

from functools import cache
from itertools import product

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import betaln, logsumexp, softmax

import bihrl
from bihrl.inference.mcmc import row_search
from bihrl.inference.mcmc.row_space import RowSpace
from bihrl.inference.mcmc.steps import marginal_walk
from bihrl.inference.objective.curvature import central_differences

SUBJECTS = 4
MDP = bihrl.MDP.from_grid("....\n....\n...G", discount=0.95, goal_reward=5)
OPTIONS = [bihrl.Option.go_to("gate", "x3y0"), bihrl.Option.sequence("EE", "EE")]
SETS = np.array(list(product([0, 1], repeat=2)))
GROUP = np.repeat(range(SUBJECTS), 3)
WALKS = bihrl.simulate(MDP, OPTIONS, ["x0y0"] * len(GROUP), omega=SETS, beta=0.7, group=GROUP, seed=0)


@cache
def exact_means():
    levels = stats.norm.ppf((np.arange(40) + 0.5) / 40)
    betas = np.exp(-0.5 + 0.5 * levels)
    grid = {"backtracking": levels[:, None, None], "omega": SETS[:, None], "beta": betas}
    scores = bihrl.log_likelihood(MDP, OPTIONS, WALKS, **grid) @ np.eye(SUBJECTS)[GROUP]  # [back, set, beta, subject]
    choice = np.array(list(product(range(len(SETS)), repeat=SUBJECTS)))
    n_on = SETS[choice].sum(axis=1)
    log_prior = betaln(1 + n_on, 1 + SUBJECTS - n_on).sum(axis=1)
    weights = softmax(log_prior + logsumexp(scores, axis=2)[:, choice, range(SUBJECTS)].sum(axis=2))
    beta_given = np.einsum("rsbn,b->rsn", softmax(scores, axis=2), betas)[:, choice, range(SUBJECTS)]
    return {
        "back": weights.sum(axis=1) @ levels,
        "rate": weights.sum(axis=0) @ (1 + n_on) / (2 + SUBJECTS),
        "omega": np.tensordot(weights.sum(axis=0), SETS[choice], 1),
        "beta": np.tensordot(weights, beta_given),
    }


def largest_error_with_a_poor_expansion(monkeypatch):
    """Leave the habit to this step alone, and give it three of the four sets, and wrong gradients."""
    expand = RowSpace.expand

    def poorly(*arguments):
        found = expand(*arguments)
        wrong = {"gradient": 2 * found.gradient, "likelihood_gradient": found.likelihood_gradient + 0.4}
        return found._replace(**wrong, regression=found.regression + 0.2)

    monkeypatch.setattr(RowSpace, "expand", poorly)
    monkeypatch.setattr(row_search, "_MOST_ROWS", 3)
    monkeypatch.setattr(marginal_walk, "_CHANCES", (0, 0))
    with pm.Model(coords=bihrl.coords(MDP, OPTIONS) | {"subject": range(SUBJECTS)}):
        parameters = {
            "omega": pm.Bernoulli("omega", pm.Beta("rate", 1, 1, dims="option"), dims=("subject", "option")),
            "beta": pm.LogNormal("beta", -0.5, 0.5, dims="subject"),
            "backtracking": pm.Normal("back", 0, 1),
        }
        bihrl.HierarchicalPlanner("walks", MDP, OPTIONS, **parameters, group=GROUP, observed=WALKS)
        posterior = bihrl.sample(3000, chains=2, cores=1, seed=0, progressbar=False)["posterior"].to_dataset()
    mean, sd = posterior.mean(("chain", "draw")), posterior.std(("chain", "draw"))
    return max(float((abs(mean[name] - exact) / sd[name].clip(0.2)).max()) for name, exact in exact_means().items())


@pytest.mark.slow
def test_a_poor_expansion_leaves_the_posterior_as_it_is(monkeypatch):
    assert largest_error_with_a_poor_expansion(monkeypatch) < 0.15


@pytest.mark.slow
def test_that_fails_without_the_true_evaluation(monkeypatch):
    monkeypatch.setattr(marginal_walk._Carried, "error", lambda self, density: 0.0)
    assert largest_error_with_a_poor_expansion(monkeypatch) > 0.15


def test_central_differences_are_exact_for_quadratics():
    rng = np.random.default_rng(0)
    gradients, roots, steps = rng.normal(size=(2, 3)), rng.normal(size=(2, 3, 3)), rng.normal(size=(3, 3))
    hessians = roots + roots.mT
    first, second = central_differences(lambda x: 1 + gradients @ x + hessians @ x @ x / 2, steps)
    assert_allclose(first, gradients @ steps.T)
    assert_allclose(second, steps @ hessians @ steps.T)
