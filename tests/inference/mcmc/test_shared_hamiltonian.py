"""HMC on a large population, whose members move one by one, against quadrature."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import bihrl
from bihrl.inference.mcmc.steps import shared_hamiltonian

SUBJECTS = 110
MDP = bihrl.MDP.from_grid("...\n..G", discount=0.9, goal_reward=5)
GROUP = np.repeat(range(SUBJECTS), 3)
BETAS = np.random.default_rng(0).lognormal(0, 0.6, SUBJECTS)
WALKS = bihrl.simulate(MDP, (), ["x0y0"] * len(GROUP), beta=BETAS, backtracking=-0.5, group=GROUP, seed=0)


@cache
def exact_means():
    back, mu, sd, log_beta = np.linspace(-1.5, 0.5, 31), np.linspace(-0.8, 0.8, 33), *np.ogrid[0.05:1.5:30j, -6:6:241j]
    scores = bihrl.log_likelihood(MDP, (), WALKS, backtracking=back[:, None], beta=np.exp(log_beta[0]))
    likelihood = np.exp(scores @ np.eye(SUBJECTS)[GROUP])[:, None]  # [back, 1, beta, subject]
    prior = stats.norm.pdf(log_beta, mu[:, None, None], sd)  # [mu, sd, beta]
    evidence = prior @ likelihood  # [back, mu, sd, subject]
    joint = np.log(evidence).sum(axis=3) - (back[:, None, None] ** 2 + mu[:, None] ** 2 + sd.T**2) / 2
    weights = softmax(joint)
    assert max(np.exp(logsumexp(joint.take([0, -1], axis)) - logsumexp(joint)) for axis in range(3)) < 1e-3
    return {
        "back": weights.sum(axis=(1, 2)) @ back,
        "mu": weights.sum(axis=(0, 2)) @ mu,
        "sd": weights.sum(axis=(0, 1)) @ sd[:, 0],
        "beta": np.tensordot(weights, prior * np.exp(log_beta) @ likelihood / evidence, 3),
    }


def errors_in_standard_errors(draws):
    with pm.Model(coords={"subject": range(SUBJECTS)}):
        beta = pm.LogNormal("beta", pm.Normal("mu"), pm.HalfNormal("sd"), dims="subject")
        bihrl.HierarchicalPlanner("walks", MDP, beta=beta, backtracking=pm.Normal("back"), group=GROUP, observed=WALKS)
        idata = bihrl.fit(method="hmc", draws=draws, tune=40, chains=2, cores=1, seed=0, progressbar=False)
    assert "rows_accepted" in idata["sample_stats"]
    table = bihrl.diagnose(idata).table.loc[list(exact_means())]
    return abs(table["mean"] - np.hstack(list(exact_means().values()))) / table["sd"] * np.sqrt(table["ess"]), table


@pytest.mark.parametrize("draws", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_the_means_are_those_of_quadrature(draws):
    errors, table = errors_in_standard_errors(draws)
    assert table["ess"].median() > draws
    assert errors.max() < 4


@pytest.mark.slow
def test_that_fails_without_the_jacobian(monkeypatch):
    position = shared_hamiltonian._Subspace.position
    monkeypatch.setattr(shared_hamiltonian._Subspace, "position", lambda self, z: (position(self, z)[0], 0.0))
    assert errors_in_standard_errors(300)[0].max() > 4
