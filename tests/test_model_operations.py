"""PyMC's own ways of changing a model, and its own samplers, before bihrl's analyses."""

from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logsumexp

import bihrl
import oracles
from worlds import random_graph, small_model, small_problem

pytestmark = [
    pytest.mark.filterwarnings("ignore:the fit.* did not converge"),
    pytest.mark.filterwarnings("ignore:no action can be taken twice"),
]  # these fits are short

QUICK = {"draws": 60, "tune": 20, "chains": 2, "seed": 0}
OMEGA = {"omega": partial(pm.Bernoulli, p=0.5)}


@pytest.fixture(scope="module")
def problem():
    return small_problem()


@pytest.fixture(scope="module")
def on_a_graph():
    mdp, options, setting = random_graph(0, 3)
    return mdp, options, bihrl.simulate(mdp, options, [0, 1, 2, 3], **setting, horizon=5, seed=0)


def priors_of(model):
    return {rv.name: type(rv.owner.op).__name__ for rv in model.free_RVs}


def logp_at_start(model):
    return model.compile_logp(mode="FAST_COMPILE")(model.initial_point())


@pytest.mark.parametrize("operation", ["copy", "do"])
def test_rivals_and_placebos_use_the_changed_models_own_variables(on_a_graph, operation):
    beta = partial(pm.Gamma, mu=1, sigma=0.5)
    original = small_model(on_a_graph, **OMEGA, theta=pm.Normal, beta=beta)
    changed = original.copy() if operation == "copy" else pm.do(original, {"beta": 0.3})
    by_hand = small_model(on_a_graph, **OMEGA, theta=pm.Normal, beta=beta if operation == "copy" else 0.3)
    for analysis in (bihrl.rivals, partial(bihrl.placebos, options=["to_1"], count=2, seed=0)):
        for found, wanted in zip(analysis(changed).values(), analysis(by_hand).values(), strict=True):
            assert priors_of(found) == priors_of(wanted)
            assert logp_at_start(found) == pytest.approx(logp_at_start(wanted))


@pytest.mark.parametrize("operation", ["copy", "do"])
def test_priors_are_swapped_in_the_changed_model(problem, operation):
    if operation == "copy":
        changed = small_model(problem, **OMEGA, beta=0.3).copy()
    else:
        changed = pm.do(small_model(problem, **OMEGA, beta=pm.HalfNormal), {"beta": 0.3})
    by_hand = small_model(problem, **OMEGA, beta=0.3)
    other = {"sparse": {"omega": pm.Bernoulli.dist(0.4)}}
    found, wanted = (
        bihrl.swap_priors(bihrl.sample(**QUICK, model=model, progressbar=False), model, other, seed=0)["sparse"]
        for model in (changed, by_hand)
    )
    assert found.attrs["method"] == "reweighted"
    assert_array_equal(found["posterior"]["omega"], wanted["posterior"]["omega"])


def test_newly_observed_data_are_used_throughout(problem):
    original = small_model(problem, **OMEGA)
    table = pm.draw(original["rides"], random_seed=3, mode="FAST_COMPILE")
    new_data = bihrl.predicted_trajectories(original["rides"], table)
    assert [path.states for path in new_data] != [path.states for path in problem[2]]
    models = pm.observe(original, {"rides": table}), small_model((*problem[:2], new_data), **OMEGA)
    fits = [bihrl.sample(**QUICK, model=model, progressbar=False) for model in models]

    assert_array_equal(*(fit["observed_data"]["state"] for fit in fits))
    assert_allclose(*(fit["log_likelihood"]["rides"] for fit in fits))
    assert_allclose(*(bihrl.segment(fit, model)["probability"] for fit, model in zip(fits, models, strict=True)))
    fields = [{name: bihrl.rivals(model)[name] for name in ("flat", "options")} for model in models]
    assert_allclose(*(bihrl.compare(field, seed=0)["elpd"] for field in fields))
    with pytest.raises(ValueError, match="same trajectories"):
        bihrl.compare({"old": original, "new": models[0]})


def test_a_table_with_other_starts_is_refused(problem):
    original = small_model(problem, **OMEGA)
    other = small_model((*problem[:2], problem[2][::-1]), **OMEGA)
    observed = pm.observe(original, {"rides": other.rvs_to_values[other["rides"]].eval()})
    with pytest.raises(ValueError, match="must start in"):
        bihrl.sample(**QUICK, model=observed, progressbar=False)


def test_a_potential_is_part_of_the_prior(problem):
    def penalised(name, dims):
        omega = pm.Bernoulli(name, 0.5, dims=dims)
        pm.Potential("penalty", -3 * omega.sum())
        return omega

    model = small_model(problem, omega=penalised)
    inclusion = expit(-3)  # 0.047
    fit = bihrl.sample(**QUICK, model=model, progressbar=False)
    assert_allclose(bihrl.diagnose(fit).table["prior_mean"], inclusion, atol=0.02)

    truths = bihrl.recover(model, count=20, draws=4, tune=0, chains=1, seed=0)
    assert truths["truth"].where(truths["var_name"] == "omega").mean() < 0.15

    sets = oracles.binary_vectors(4)
    log_prior = np.log(np.where(sets, inclusion, 1 - inclusion)).sum(axis=1)
    scores = bihrl.log_likelihood(*problem, omega=sets, beta=0.6).sum(axis=1)
    assert bihrl.exact(model).log_evidence == pytest.approx(logsumexp(log_prior + scores))


def test_an_ordered_transform_is_part_of_the_prior(problem):
    ordered = partial(pm.Normal, transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1])
    model = small_model(problem, theta=ordered, omega=[1, 0, 1, 0])
    fit = bihrl.sample(**QUICK, model=model, progressbar=False)
    order_statistic = 1.5 / np.sqrt(np.pi)  # the mean of the largest of three standard normals
    assert_allclose(bihrl.diagnose(fit).table["prior_mean"], [-order_statistic, 0, order_statistic], atol=0.15)
    truths = bihrl.recover(model, count=5, draws=4, tune=0, chains=1, seed=0)["truth"][:, :3]
    assert (np.diff(truths) > 0).all()


def test_a_result_of_sequential_monte_carlo_is_saved(problem, tmp_path):
    with small_model(problem, omega=[1, 0, 1, 0], beta=pm.HalfNormal):
        fit = pm.sample_smc(100, chains=2, cores=1, random_seed=0, progressbar=False, compute_convergence_checks=False)
    bihrl.save_result(fit, tmp_path / "smc.nc")
    saved = bihrl.load_result(tmp_path / "smc.nc")
    assert_array_equal(saved["posterior"]["beta"], fit["posterior"]["beta"])
    assert np.nanmin(saved["sample_stats"]["log_marginal_likelihood"]) < 0


def test_theta_may_have_named_dimensions(problem):
    named, plain = (small_model(problem, theta=prior, omega=[1, 0, 1, 0]) for prior in (pmd.Normal, pm.Normal))
    assert logp_at_start(named) == pytest.approx(logp_at_start(plain))
    fit = bihrl.sample(**QUICK, model=named, progressbar=False)
    assert fit["posterior"]["theta"].dims == ("chain", "draw", "feature")
    assert bihrl.segment(fit, named, draws=5).sizes["option"] == 4
    assert set(priors_of(bihrl.rivals(named)["flat"])) == {"theta"}
    narrower = bihrl.swap_priors(fit, named, {"narrower": {"theta": pm.Normal.dist(0, 0.9)}}, seed=0)["narrower"]
    assert narrower["posterior"]["theta"].dims == ("chain", "draw", "feature")


def test_a_prior_over_goals_is_read_by_its_labels():
    graph = nx.Graph([(2, 0), (0, 1), (1, 2)])
    plan = bihrl.plan_goals(bihrl.MDP.from_graph(graph, discount=0.9), goal_reward=1, beta=1)
    assert plan.goals == (2, 0, 1)
    posterior = bihrl.goal_posterior(plan, bihrl.Trajectory([0]), prior=pd.Series([0.2, 0.3, 0.5]))
    assert_allclose(posterior.sel(step=0, goal=[0, 1, 2]), [0.2, 0.3, 0.5])
