"""Posteriors with unknown standard deviations, against quadrature."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

import bihrl
from bihrl.inference.mcmc.nuts import GradientSampler
from bihrl.inference.objective.density import Density
from bihrl.inference.objective.gradient import ModelObjective
from bihrl.inference.objective.standardised import Standardised, marginal_mode

SDS = np.linspace(0.001, 1.999, 1000)
QUIET = {"seed": 0, "progressbar": False, "cores": 1}


def test_the_mode_is_that_of_the_sd_with_the_effects_integrated_out():
    rng = np.random.default_rng(0)
    noise = np.geomspace(0.1, 3, 40)
    seen = rng.normal(1, np.hypot(0.5, noise))
    with pm.Model():
        effects = pm.Normal("effects", 1, pm.Uniform("sd", 0, 2), shape=40)
        pm.Normal("seen", effects, noise, observed=seen)
        idata = bihrl.fit(method="laplace", **QUIET)
    marginal = stats.norm.logpdf(seen, 1, np.hypot(SDS[:, None], noise)).sum(axis=1)
    sd = SDS[(marginal + np.log(SDS * (2 - SDS))).argmax()]  # on the scale of its logit
    assert bihrl.diagnose(idata).converged
    assert_allclose(idata["laplace"]["sd"][0], sd, atol=0.004)
    assert_allclose(idata["laplace"]["effects"][0], 1 + (seen - 1) * sd**2 / (sd**2 + noise**2), atol=0.01)


@pytest.mark.parametrize(("method", "draws"), [("hmc", 700), ("nuts", 300)])
@pytest.mark.slow
def test_chains_follow_a_funnel_that_reaches_zero(method, draws):
    counts = np.random.default_rng(0).poisson(2 * np.exp(np.random.default_rng(1).normal(0, 0.4, 30)))
    with pm.Model():
        effects = pm.Normal("effects", 0, pm.HalfNormal("sd", 0.5), shape=30)
        pm.Poisson("counts", 2 * pm.math.exp(effects), observed=counts)
        table = bihrl.diagnose(bihrl.fit(method=method, draws=draws, tune=100, chains=2, **QUIET)).table
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    effect = SDS[:, None, None] * nodes  # [sd, count, node]
    joint = stats.poisson.logpmf(counts[:, None], 2 * np.exp(effect)) + np.log(weights)
    posterior = softmax(logsumexp(joint, axis=2).sum(axis=1) + stats.halfnorm.logpdf(SDS, scale=0.5))
    assert posterior[SDS < 0.1].sum() > 0.05
    wanted = [*posterior @ (softmax(joint, axis=2) * effect).sum(axis=2), posterior @ SDS]
    found = table.loc[["effects", "sd"]]
    assert found["ess"].min() > 40
    assert (abs(found["mean"] - wanted) < 4 * found["sd"] / np.sqrt(found["ess"])).all()
    assert found["sd"].iloc[-1] == pytest.approx(np.sqrt(np.cov(SDS, aweights=posterior, ddof=0)), rel=0.2)


@pytest.mark.parametrize(
    ("distribution", "transform"),
    [(pm.LogNormal, pm.distributions.transforms.log), (pm.LogitNormal, pm.distributions.transforms.logodds)],
)
def test_a_transformed_population_with_a_free_mean_has_the_mode_and_the_posterior_of_its_sd(distribution, transform):
    noise = np.geomspace(0.1, 1, 20)
    seen = np.random.default_rng(0).normal(2, np.hypot(0.2, noise))
    with pm.Model():
        own = distribution("own", pm.Normal("mu", 0, 3), pm.Uniform("sd", 0, 2), shape=20, default_transform=transform)
        pm.Normal("seen", transform.forward(own), noise, observed=seen)
        mode = bihrl.fit(method="mode", **QUIET)["posterior"]["sd"].item()
        row = bihrl.diagnose(bihrl.fit(method="hmc", chains=2, **QUIET)).table.loc["sd", ""]
    marginal = np.array([stats.multivariate_normal.logpdf(seen, cov=9 + np.diag(sd**2 + noise**2)) for sd in SDS])
    assert mode == pytest.approx(SDS[(marginal + np.log(SDS * (2 - SDS))).argmax()], abs=0.004)
    assert row["ess"] > 400
    assert abs(row["mean"] - softmax(marginal) @ SDS) < 4 * row["sd"] / np.sqrt(row["ess"])


def test_the_gradient_and_the_jacobian_with_two_sds_equal_differences():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        one = pm.Normal("one", 0, pm.HalfNormal("a"), shape=4)
        other = pm.Normal("other", 0, 2 * pm.Exponential("b", 1), shape=6)
        pm.Normal("seen", pm.Normal("c") + one[:, None] + other, 0.5, observed=rng.normal(size=(4, 6)))
    sampler = GradientSampler(model, {})
    objective = ModelObjective(Density(sampler.graph, []), sampler.pullback, sampler.centre)
    standardised = Standardised(sampler.hierarchy, marginal_mode(objective, sampler.hierarchy, objective.position))
    assert len(sampler.hierarchy.blocks) == 2

    def differences(function, z):
        return np.array([(function(z + step) - function(z - step)) / 2e-6 for step in 1e-6 * np.eye(13)])

    offsets = []
    for z in rng.normal(size=(2, 13)):
        position, log_jacobian = standardised.position(z)
        assert_allclose(standardised.coordinates(position), z, atol=1e-8)
        wanted = differences(lambda at: standardised.evaluate(objective, at)[0], z)
        assert_allclose(standardised.evaluate(objective, z)[1], wanted, atol=1e-5)
        offsets.append(np.linalg.slogdet(differences(lambda at: standardised.position(at)[0], z))[1] - log_jacobian)
    assert offsets[0] == pytest.approx(offsets[1], abs=1e-5)
