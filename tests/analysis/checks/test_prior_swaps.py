"""Other priors, against the exact posterior."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bihrl
from bihrl.inference.objective.importance import weigh
from worlds import small_model, small_problem

pytestmark = [pytest.mark.filterwarnings("ignore:the fit.* did not converge")]  # these fits are short

SIZE = partial(bihrl.Subset, max_size=2, uniform_over="size")
RARE = [0.99, 0.01, 0.99]  # the set that the data like least


@pytest.fixture(scope="module")
def fitted():
    model = small_model(problem := small_problem(n_trajectories=4), theta=partial(pm.Bernoulli, p=0.5))
    return problem, model, bihrl.sample(1500, seed=0, progressbar=False, model=model)


@pytest.mark.parametrize(
    ("change", "prior", "method", "reason"),
    [
        ({"theta": pm.Bernoulli.dist(0.2)}, {"theta": partial(pm.Bernoulli, p=0.2)}, "reweighted", "plain weights"),
        ({"omega": SIZE.func.dist(**SIZE.keywords, shape=4)}, {"omega": SIZE}, "reweighted", "worth"),
        ({"omega": pm.Bernoulli.dist(0.001)}, {"omega": partial(pm.Bernoulli, p=0.001)}, "refitted", "ruled out"),
        ({"theta": pm.Bernoulli.dist(RARE)}, {"theta": partial(pm.Bernoulli, p=RARE)}, "refitted", "uneven"),
        ({"beta": 1.0}, {"beta": 1.0}, "refitted", "more than their priors"),
    ],
)
def test_swapped_priors_match_exact(fitted, change, prior, method, reason):
    problem, model, idata = fitted
    swapped = bihrl.swap_priors(idata, model, {"new": change}, seed=0)["new"]
    wanted = bihrl.exact(small_model(problem, **{"theta": partial(pm.Bernoulli, p=0.5)} | prior)).mean
    assert swapped.attrs["method"] == method
    assert reason in swapped.attrs["reason"]
    for name in ("theta", "omega"):
        assert_allclose(swapped["posterior"][name].mean(("chain", "draw")), wanted[name], atol=0.04)
    assert max(abs(idata["posterior"][name].mean(("chain", "draw")) - wanted[name]).max() for name in wanted) > 0.06


@pytest.mark.slow
def test_a_real_prior_is_smoothed_and_a_wider_support_is_refitted():
    model = small_model(problem := small_problem(), omega=[1, 0, 1, 0], beta=partial(pm.Uniform, lower=0, upper=3))
    idata = bihrl.sample(1500, seed=0, progressbar=False, model=model)
    priors = {"inside": {"beta": pm.Triangular.dist(0, 3, 1)}, "wider": {"beta": pm.Exponential.dist(10)}}
    swapped, betas = bihrl.swap_priors(idata, model, priors, seed=0), (np.arange(600) + 0.5) / 200
    likelihood = np.exp(bihrl.log_likelihood(*problem, omega=[1, 0, 1, 0], beta=betas).sum(-1))
    for name, prior in {"inside": stats.triang(1 / 3, 0, 3), "wider": stats.expon(scale=0.1)}.items():
        wanted = np.average(betas, weights=likelihood * prior.pdf(betas))
        assert swapped[name]["posterior"]["beta"].mean() == pytest.approx(wanted, rel=0.05)
    assert [own.attrs["method"] for own in swapped.values()] == ["reweighted", "refitted"]
    assert "Pareto k" in swapped["inside"].attrs["reason"]


def test_psis_moves_a_normal_and_few_values_get_plain_weights():
    draws = np.random.default_rng(0).normal(size=4000)
    weights = weigh(0.5 * draws)
    assert weights.pareto_k < 0.5
    assert np.exp(weights.log) @ draws == pytest.approx(0.5, abs=0.06)
    assert not weigh(0.5 * draws**2 + 2 * draws).is_reliable
    plain = weigh(np.log(np.repeat([1, 3], 500)))
    assert np.isnan(plain.pareto_k)
    assert plain.ess == pytest.approx(800)


def test_a_wrong_parameter_or_fit_is_refused(fitted):
    problem, model, idata = fitted
    with pytest.raises(ValueError, match="did you mean 'omega'"):
        bihrl.swap_priors(idata, model, {"new": {"omeg": 1}})
    with pytest.raises(ValueError, match="not a fit of this model"):
        bihrl.swap_priors(idata, small_model(problem, beta=pm.HalfNormal), {"new": {"beta": 1}})


def test_reweighted_draws_keep_the_failures_of_their_fit_and_stand_beside_it(fitted):
    model, idata = fitted[1], fitted[2].copy(deep=True)
    idata["sample_stats"]["likelihood_failures"][0, -1] = 3
    swapped = bihrl.swap_priors(idata, model, {"sparse": {"theta": pm.Bernoulli.dist(0.2)}}, seed=0)
    assert swapped["sparse"].attrs["method"] == "reweighted"
    assert "at 3 points" in str(bihrl.diagnose(swapped["sparse"]))
    means = bihrl.side_by_side({"fitted": idata} | swapped)["mean"]
    wanted = [own["posterior"]["theta"].mean(("chain", "draw")) for own in (idata, swapped["sparse"])]
    assert_allclose(means.isel(quantity=means["var_name"] == "theta"), wanted)
