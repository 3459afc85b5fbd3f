"""The proposal of whole rows has the density that its Hastings ratio claims."""

import numpy as np
import pymc as pm
from scipy import stats

import bihrl
from bihrl.inference.mcmc.chains import Sampler
from bihrl.inference.mcmc.steps import member_rows

SUBJECTS = 60


def test_importance_weights_under_the_proposal_average_one_for_every_set_and_kind():
    mdp = bihrl.MDP.from_grid("...\n..G", discount=0.95, goal_reward=5)
    options = [bihrl.Option.go_to("gate", "x2y0"), bihrl.Option.sequence("EE", "EE")]
    walks = bihrl.simulate(mdp, options, ["x0y0"] * SUBJECTS, beta=1, seed=0)
    with pm.Model(coords=bihrl.coords(mdp, options) | {"subject": range(SUBJECTS)}) as model:
        kind = pm.Categorical("kind", [0.8, 0.1, 0.1], dims="subject")
        omega = pm.Bernoulli("omega", 0.1, dims=("subject", "option"))
        beta = pm.LogNormal("beta", 0.1 * kind, 0.5, dims="subject")
        bihrl.HierarchicalPlanner("walks", mdp, options, omega=omega, beta=beta, group=range(SUBJECTS), observed=walks)
    sampler, rng = Sampler(model), np.random.default_rng(0)
    (step,) = [each for each in sampler.steps(sampler.structure) if isinstance(each, member_rows.MemberRows)]
    point = sampler.draw_prior(rng)
    table, present = step._table(point, step.init(point)), step.space.population.read(point)

    drawn = [step._draw(rng, table, present) for _ in range(1000)]
    log_q = np.concatenate([step._log_proposal(table, rows) for rows in drawn])
    log_q += stats.t.logpdf(0, member_rows._DEGREES_OF_FREEDOM)
    levels, reals = step.space.split(np.concatenate(drawn))
    weights = np.exp(stats.norm.logpdf(reals[:, 0], 0, 0.5) - log_q)
    by_cell = weights[:, None] * (np.ravel_multi_index(levels.T, step.space.n_levels)[:, None] == np.arange(12))
    errors = by_cell.std(axis=0) / np.sqrt(len(weights))
    assert errors.max() < 0.25
    assert (abs(by_cell.mean(axis=0) - 1) < 4 * errors).all()
