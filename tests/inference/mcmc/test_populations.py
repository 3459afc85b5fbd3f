"""Subjects who move all at once, are summed out one by one, and are weighed for options. All against brute force."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import betaln, logsumexp, softmax

import bihrl
from bihrl.inference.mcmc.chains import Sampler

SUBJECTS = 4
MDP = bihrl.MDP.from_grid("....\n....\n...G", discount=0.95, goal_reward=5)
OPTIONS = [bihrl.Option.go_to("gate", "x3y0"), bihrl.Option.sequence("EE", "EE")]
SETS = np.array(list(product([0, 1], repeat=2)))
GROUP = np.repeat(range(SUBJECTS), 3)
STARTS = [bihrl.Trajectory(["x0y0"], subject=f"s{subject}") for subject in GROUP]
WALKS = bihrl.simulate(MDP, OPTIONS, STARTS, omega=[[1, 0], [1, 1], [0, 0], [0, 1]], beta=0.7, group=GROUP, seed=0)
LENGTHS = {"draws": 2000, "chains": 2, "seed": 0, "progressbar": False}


def model_of(parameters):
    with pm.Model(coords=bihrl.coords(MDP, OPTIONS) | {"subject": range(SUBJECTS)}) as model:
        given = {"omega": [1, 1], "beta": 0.7} | parameters()
        bihrl.HierarchicalPlanner("walks", MDP, OPTIONS, **given, group=GROUP, observed=WALKS)
    return model


def by_subject(**parameters):
    return np.bincount(GROUP, bihrl.log_likelihood(MDP, OPTIONS, WALKS, **parameters))


def own_sets(p):
    return pm.Bernoulli("omega", p, dims=("subject", "option"))


def test_pooled_sets_and_own_betas_follow_quadrature():
    def parameters():
        return {
            "omega": own_sets(pm.Beta("rate", 1, 1, dims="option")),
            "beta": pm.LogNormal("beta", -0.5, 0.5, dims="subject"),
        }

    betas = stats.lognorm(0.5, scale=np.exp(-0.5)).ppf((np.arange(60) + 0.5) / 60)
    scores = np.array([[by_subject(omega=omega, beta=beta) for beta in betas] for omega in SETS])
    choice = np.array(list(product(range(len(SETS)), repeat=SUBJECTS)))
    n_on = SETS[choice].sum(axis=1)
    log_prior = betaln(1 + n_on, 1 + SUBJECTS - n_on).sum(axis=1)
    weights = softmax(log_prior + logsumexp(scores, axis=1)[choice, range(SUBJECTS)].sum(axis=1))
    beta_given_set = np.einsum("sbn,b->sn", softmax(scores, axis=1), betas)

    model = model_of(parameters)
    assert [population.names for population in Sampler(model).structure.populations] == [["omega", "beta_log__"]]
    mean = bihrl.sample(model=model, **LENGTHS)["posterior"].to_dataset().mean(("chain", "draw"))
    assert_allclose(mean["omega"], np.tensordot(weights, SETS[choice], 1), atol=0.035)
    assert_allclose(mean["rate"], weights @ (1 + n_on) / (2 + SUBJECTS), atol=0.02)
    assert_allclose(mean["beta"], weights @ beta_given_set[choice, range(SUBJECTS)], atol=0.02)


@pytest.mark.slow
def test_a_shared_habit_that_shifts_everyones_beta_follows_quadrature():
    def parameters():
        return {"beta": pm.LogNormal("beta", -0.5, 0.5, dims="subject"), "backtracking": pm.Normal("back", 0, 1)}

    levels = stats.norm.ppf((np.arange(50) + 0.5) / 50)
    betas = np.exp(-0.5 + 0.5 * levels)
    scores = np.array([[by_subject(omega=[1, 1], beta=beta, backtracking=back) for beta in betas] for back in levels])
    weights = softmax(logsumexp(scores, axis=1).sum(axis=1))
    mean = bihrl.sample(model=model_of(parameters), **LENGTHS)["posterior"].to_dataset().mean(("chain", "draw"))
    assert mean["back"] == pytest.approx(weights @ levels, abs=0.04)
    assert_allclose(mean["beta"], np.einsum("r,rbn,b->n", weights, softmax(scores, axis=1), betas), atol=0.02)


@pytest.mark.slow
def test_sets_of_limited_size_follow_enumeration():
    model = model_of(lambda: {"omega": bihrl.Subset("omega", max_size=1, dims=("subject", "option"))})
    drawn = bihrl.sample(model=model, **LENGTHS)["posterior"]["omega"]
    assert_allclose(drawn.mean(("chain", "draw")), bihrl.exact(model).mean["omega"], atol=0.035)


def entangled():
    """The last subject's β falls if the others' gates are on, off and on, which neither probe shows."""
    omega = own_sets(0.5)
    is_struck = pt.all(pt.eq(omega[:3], np.array([[1, 0], [0, 1], [0, 0]]))) | pt.all(
        pt.eq(omega[:3], np.array([[1, 0], [1, 1], [0, 0]]))
    )
    return {"omega": omega, "beta": pt.stack([0.7, 0.7, 0.7, pt.switch(is_struck, 0.01, 0.7)])}


@pytest.mark.slow
def test_subjects_who_turn_out_to_depend_on_each_other_are_moved_in_turn():
    model = model_of(entangled)
    assert Sampler(model).structure.populations
    drawn = bihrl.sample(model=model, **LENGTHS)["posterior"]["omega"]
    assert_allclose(drawn.mean(("chain", "draw")), bihrl.exact(model).mean["omega"], atol=0.035)


@pytest.mark.parametrize(
    "beta",
    [
        lambda: pm.math.exp(pm.ZeroSumNormal("z", dims="subject")),
        lambda: pm.math.exp((z := pm.Normal("z", dims="subject")) - z.mean()),
        lambda: pm.math.exp(
            pm.Normal("z", dims="subject", transform=pm.distributions.transforms.ordered, initval=np.arange(4))
        ),
        lambda: (z := pm.HalfNormal("z", dims="subject"), pm.Potential("tie", -z.var()))[0],
    ],
)
def test_rows_that_are_tied_together_make_no_population(beta):
    assert not Sampler(model_of(lambda: {"beta": beta()})).structure.populations


def test_summing_out_subjects_equals_the_whole_enumeration():
    def parameters():
        rate = pt.as_tensor([0.2, 0.7])[pm.Bernoulli("common", 0.5)]
        beta = pt.as_tensor([0.4, 0.7, 1.5])[pm.Categorical("level", [0.2, 0.5, 0.3])]
        return {"omega": own_sets(rate), "beta": beta}

    model = model_of(parameters)
    whole, summed = bihrl.exact(model), bihrl.exact(model, max_points=24)
    assert (whole.probability.size, summed.probability.size) == (6 * 4**SUBJECTS, 6)
    assert summed.log_evidence == pytest.approx(whole.log_evidence)
    for name, mean in whole.mean.items():
        assert_allclose(summed.mean[name], mean, atol=1e-9)
    with pytest.raises(ValueError, match="1,536 combinations, past the limit of 23"):
        bihrl.exact(model, max_points=23)


@pytest.mark.slow
def test_the_subjects_evidence_equals_enumeration():
    scores = np.array([by_subject(omega=omega, beta=0.7) for omega in SETS])
    given_gate = np.array([scores[0], logsumexp(scores, axis=0) - np.log(4)])
    gates = np.array(list(product([0, 1], repeat=SUBJECTS)))
    n_open = gates.sum(axis=1)
    weights = softmax(betaln(1 + n_open, 1 + SUBJECTS - n_open) + given_gate[gates, range(SUBJECTS)].sum(axis=1))
    has_any = 1 - softmax(scores, axis=0)[0]

    found = bihrl.subject_evidence(model_of(lambda: {"omega": own_sets(0.5)}), rivals=False, **LENGTHS)
    assert found["subject"].to_numpy().tolist() == ["s0", "s1", "s2", "s3"]
    assert_allclose(found["log_bayes_factor"], given_gate[1] - given_gate[0], atol=0.15)
    assert_allclose(found["probability"], weights @ gates * has_any, atol=0.035)
    share = (1 + n_open) / (2 + SUBJECTS) * np.where(gates, has_any, 0.75).mean(axis=1)
    assert found["share"].mean() == pytest.approx(weights @ share, abs=0.02)
    assert not found.attrs["caveat"]


def test_evidence_needs_subjects():
    with pm.Model() as model:
        unnamed = [bihrl.Trajectory(WALKS[0].states)]
        bihrl.HierarchicalPlanner("walks", MDP, OPTIONS, omega=[1, 1], beta=1, observed=unnamed)
    with pytest.raises(ValueError, match="needs a subject for every trajectory"):
        bihrl.subject_evidence(model)
