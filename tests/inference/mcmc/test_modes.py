"""Whole fits, where "the detour is a reward" and "it is a skill" are far-apart modes."""

from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import pytest
from detours import BETA, bernoulli_model, room, shared_cells, walks_in
from scipy import stats
from scipy.special import expit, logsumexp, softmax
from typer.testing import CliRunner

import bihrl
from bihrl._cli import app
from bihrl._study import Study

STUDY = Path(__file__).parents[2] / "cases" / "two-modes" / "study.toml"
QUIET = {"cores": 1, "compute_convergence_checks": False, "quiet": True}
WORLD = room(5, ["x2y2"], ["x2y2"])


@pytest.fixture(scope="module")
def study():
    return Study(STUDY)


@pytest.fixture(scope="module")
def problem(study):
    return *WORLD, study.trajectories


def fit(plain, draws, model=None, chains=4, **lengths):
    with pm.modelcontext(model):
        if plain:
            return pm.sample(draws, chains=chains, **lengths, random_seed=0, **QUIET)
        return bihrl.sample(draws, chains=chains, **lengths, cores=1, seed=0, progressbar=False)


def assert_mean(draws, wanted):
    """Within four Monte Carlo standard errors, of chains that crossed often enough for that to be a small gap."""
    assert az.ess(draws).min() > 400
    assert (abs(draws.mean(("chain", "draw")) - wanted) < 4 * az.mcse(draws)).all()


def test_the_command_finds_the_reward_and_says_that_enumeration_agrees(tmp_path):
    printed = CliRunner().invoke(app, ["fit", str(STUDY), "--seed", "9", "--out", str(tmp_path)]).stdout
    assert "theta: likeliest set {c}, probability 1.00" in printed
    assert "omega: likeliest set {}, probability 1.00" in printed
    assert "Converged" in printed
    assert "exact enumeration" in str(bihrl.diagnose(bihrl.load_result(tmp_path / "posterior.nc")))


@pytest.mark.parametrize("plain", [False, True], ids=["bihrl.sample", "pm.sample"])
def test_every_one_of_many_chains_finds_the_reward(study, plain):
    wanted = bihrl.exact(study.model).mean
    idata = fit(plain, 10, study.model, chains=4 if plain else 40)
    assert [wanted["theta"].item(), wanted["omega"].item()] == pytest.approx([1, 0], abs=1e-6)
    assert idata["posterior"]["theta"].all()
    assert not idata["posterior"]["omega"].any()


def test_without_the_search_chains_are_stuck_and_the_verdict_gives_the_modes(study, problem):
    idata = fit(False, 100, study.model, chains=12, tune=10)
    diagnosis = bihrl.diagnose(idata)
    scores = bihrl.log_likelihood(*problem, theta=[[1], [0]], omega=[[0], [1]], beta=BETA).sum(-1)
    assert diagnosis.modes["theta[c]"].tolist() == [1, 0]
    assert diagnosis.modes["log_posterior"].tolist() == pytest.approx(scores + np.log([0.1 * 0.5, 0.9 * 0.5]))
    stuck = bihrl.diagnose(chains_of(idata, diagnosis.modes["chains"][1]))
    assert "where exact enumeration gives" in str(stuck)
    assert not stuck.converged


def chains_of(idata, chains):
    idata = idata.copy()
    for name in ("posterior", "sample_stats"):
        idata[name] = idata[name].to_dataset().sel(chain=list(chains))
    return idata


@pytest.mark.parametrize("kind", ["Bernoulli", "Bernoulli under pm.sample", "Categorical"])
def test_two_far_modes_are_weighed_rightly(problem, kind):
    reward, skill = bihrl.log_likelihood(*problem, theta=[[1], [0]], omega=[[0], [1]], beta=BETA).sum(-1)
    with pm.Model():
        if kind == "Categorical":
            theta = pm.Categorical("theta", [0.4, 0.4, 0.2], shape=1)
        else:
            theta = pm.Bernoulli("theta", 0.5, shape=1)
        omega = pm.Bernoulli("omega", 0.5, shape=1)
        pm.Potential("tilt", (reward - skill - 1) * (omega * pm.math.eq(theta, 0)).sum())
        bihrl.HierarchicalPlanner("walks", *WORLD, theta=theta, omega=omega, beta=BETA, observed=problem[2])
        idata = fit("pm.sample" in kind, 400)
    assert (idata["posterior"]["theta"] + idata["posterior"]["omega"] == 1).all()
    assert_mean(idata["posterior"]["theta"], expit(1))


@pytest.mark.parametrize("plain", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["bihrl.sample", "NUTS"])
def test_a_real_reward_agrees_with_quadrature_over_both_modes(problem, plain):
    grid = np.linspace(-2, 2, 801)
    scores = bihrl.log_likelihood(*problem, theta=grid[:, None], omega=[[[0]], [[1]]], beta=BETA).sum(-1)
    log_joint = scores + stats.norm.logpdf(grid)
    log_odds = np.subtract(*logsumexp(log_joint, axis=1)) - 1  # a prior that leaves real doubt
    joint = softmax(log_joint + np.array([[0], [log_odds]]))
    assert np.minimum(*joint).sum() < 1e-4  # so that no flip of ω alone crosses
    with pm.Model():
        theta, omega = pm.Normal("theta", shape=1), pm.Bernoulli("omega", 0.5, shape=1)
        pm.Potential("tilt", log_odds * omega.sum())
        bihrl.HierarchicalPlanner("walks", *WORLD, theta=theta, omega=omega, beta=BETA, observed=problem[2])
        posterior = fit(plain, 600, tune=300)["posterior"]
    assert_mean(posterior["omega"], joint[1].sum())
    for quantile in (0.1, 0.4, 0.8):
        at = joint.sum(0).cumsum().searchsorted(quantile)
        assert_mean(1.0 * (posterior["theta"] < grid[at : at + 2].mean()), joint[:, : at + 1].sum())


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_the_truths_mode_is_found_among_25_rewards_and_16_options(seed):
    rng = np.random.default_rng(seed)
    world = shared_cells(rng, 6, 25, 16)
    truth = {"theta": rng.permutation(25) < 3, "omega": rng.permutation(16) < 2}
    model = bernoulli_model(world, walks_in(world, rng, **truth))
    idata = fit(False, 100, model)
    at_truth = model.compile_logp(mode="FAST_COMPILE")({name: value.astype(int) for name, value in truth.items()})
    assert "exact_mean" not in idata.children
    assert (idata["sample_stats"]["log_posterior"].max("draw") > at_truth - 1e-6).all()


def test_each_subject_finds_its_own_explanation():
    rng = np.random.default_rng(0)
    likes = np.array([[1], [0], [1], [0], [1], [1]])
    group = np.repeat(np.arange(6), 300)
    walks = walks_in(WORLD, rng, len(group), theta=likes, omega=1 - likes, group=group)
    with pm.Model():
        theta, omega = pm.Bernoulli("theta", 0.3, shape=(6, 1)), pm.Bernoulli("omega", 0.3, shape=(6, 1))
        bihrl.HierarchicalPlanner("walks", *WORLD, theta=theta, omega=omega, beta=BETA, group=group, observed=walks)
        posterior = fit(False, 20)["posterior"]
    assert (posterior["theta"] == likes).all()
    assert (posterior["omega"] == 1 - likes).all()


def test_a_shared_reward_is_found_against_an_option_in_every_subject():
    group = np.repeat(np.arange(5), 200)
    walks = walks_in(WORLD, np.random.default_rng(0), len(group), theta=[1], omega=[0], group=group)
    with pm.Model():
        theta, omega = pm.Bernoulli("theta", 0.1, shape=1), pm.Bernoulli("omega", 0.7, shape=(5, 1))
        bihrl.HierarchicalPlanner("walks", *WORLD, theta=theta, omega=omega, beta=BETA, group=group, observed=walks)
        searched, unsearched = (fit(False, 20, tune=tune, chains=8)["posterior"] for tune in (200, 40))
    assert searched["theta"].all()
    assert not unsearched["theta"].all()


def test_the_search_does_not_strand_a_chain_in_the_neck_of_a_hierarchical_prior():
    with pm.Model():
        pm.Normal("x", 0, pm.LogNormal("scale", 0, 0.5), shape=4)
        idata = fit(False, 2500)
    assert_mean(np.log(idata["posterior"]["scale"]), 0)


def test_bernoulli_variables_of_other_models_keep_pymcs_own_step(study):
    with pm.Model():
        assert not bihrl.PolicyWalk.competence(pm.Bernoulli("coin", 0.5), has_grad=False)
    with study.model:
        assert bihrl.PolicyWalk.competence(study.model["theta"], has_grad=False)
