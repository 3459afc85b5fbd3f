"""Simulation-based calibration of a population with kinds, pooled sets, and a β for each subject."""

import numpy as np
import pymc as pm

import bihrl
from bihrl.inference.mcmc.steps.marginal_walk import _Surrogate
from bihrl.inference.mcmc.steps.member_rows import MemberRows

SUBJECTS, LEVEL = 6, 0.01


def p_of_ranks():
    mdp = bihrl.MDP.from_grid("....\n....\n...G", discount=0.95, goal_reward=5)
    options = [bihrl.Option.go_to("gate", "x3y0"), bihrl.Option.sequence("SS", "SS")]
    group = np.repeat(range(SUBJECTS), 4)
    walks = bihrl.simulate(mdp, options, ["x0y0"] * len(group), beta=1, seed=0)
    with pm.Model(coords=bihrl.coords(mdp, options) | {"subject": range(SUBJECTS), "kind": range(2)}):
        kind = pm.Categorical("subject_kind", pm.Dirichlet("share", np.ones(2), dims="kind"), dims="subject")
        omega = pm.Bernoulli("omega", pm.Beta("rate", 1, 1, dims=("kind", "option"))[kind], dims=("subject", "option"))
        beta = pm.LogNormal("beta", pm.Normal("mu", 0, 0.3, dims="kind")[kind], 0.3, dims="subject")
        bihrl.HierarchicalPlanner("walks", mdp, options, omega=omega, beta=beta, group=group, observed=walks)
        found = bihrl.recover(count=100, draws=100, tune=48, chains=1, seed=0)
    p = min(float(found["uniform_p"].min()) * found.sizes["quantity"], 1)
    print(f"p of ranks {p:.2g} over {found.sizes['quantity']} quantities; failures {int(found['failures'].sum())}")
    return p


def test_ranks_are_uniform():
    assert p_of_ranks() > LEVEL


def test_that_fails_without_the_proposals_own_densities(monkeypatch):
    """Either move makes up for much of a fault in the other, so both lose theirs."""
    carried = _Surrogate.carried
    monkeypatch.setattr(_Surrogate, "carried", lambda *given, **named: carried(*given, **named)._replace(log_share=0))
    monkeypatch.setattr(MemberRows, "_log_proposal", lambda self, table, rows: np.zeros(len(rows)))
    assert p_of_ranks() < LEVEL
