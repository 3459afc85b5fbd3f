"""A model's objective against PyMC's own log density and gradient."""

from functools import partial

import numpy as np
import pymc as pm
from numpy.testing import assert_allclose

from bihrl.inference.mcmc.nuts import GradientSampler
from bihrl.inference.objective.density import Density, likelihoods_of
from bihrl.inference.objective.gradient import ModelObjective
from worlds import small_model, small_problem


def test_the_objective_is_pymcs_log_density_and_gradient():
    def theta(name, dims):
        return pm.StudentT(name, nu=4, sigma=pm.HalfCauchy("sd", 1), mu=pm.Uniform("mu", -1, 1), dims=dims)

    priors = {"theta": theta, "omega": partial(pm.Beta, alpha=2, beta=3), "beta": partial(pm.Gamma, mu=1, sigma=0.5)}
    model = small_model(small_problem(), **priors, backup="logsumexp")
    sampler = GradientSampler(model, {})
    objective = ModelObjective(Density(sampler.graph, likelihoods_of(model)), sampler.pullback, sampler.centre)
    pymcs = model.compile_fn([model.logp(), model.dlogp()], inputs=model.value_vars, mode="FAST_COMPILE")
    for position in np.random.default_rng(0).normal(0, 0.5, (3, len(objective.position))):
        for found, wanted in zip(objective(position), pymcs(objective.moved_to(position)), strict=True):
            assert_allclose(found, wanted, rtol=1e-9)
