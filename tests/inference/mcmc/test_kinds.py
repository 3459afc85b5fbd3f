"""Kinds of people and depths: `exact` against sums by hand, and the sampler against `exact`."""

from itertools import product

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gammaln, logsumexp, softmax

import bihrl
from bihrl.inference.mcmc.chains import Sampler
from bihrl.inference.results.kinds import Relabeller

SUBJECTS = 5
MDP = bihrl.MDP.from_grid("....\n....\n...G", discount=0.95, goal_reward=5)
OPTIONS = [bihrl.Option.go_to("gate", "x3y0"), bihrl.Option.sequence("SS", "SS")]
SETS = np.array(list(product([0, 1], repeat=2)))
GROUP = np.repeat(range(SUBJECTS), 8)
STARTS = [bihrl.Trajectory(["x0y0"], subject=f"s{subject}") for subject in GROUP]
WALKS = bihrl.simulate(MDP, OPTIONS, STARTS, omega=SETS[[2, 2, 2, 1, 1]], beta=0.7, group=GROUP, seed=0)
BY_SET = np.array([np.bincount(GROUP, bihrl.log_likelihood(MDP, OPTIONS, WALKS, omega=on, beta=0.7)) for on in SETS])
LENGTHS = {"draws": 1500, "chains": 2, "cores": 1, "seed": 0, "progressbar": False}


def model_of(parameters, concentration=(1, 1)):
    labels = bihrl.coords(MDP, OPTIONS) | {"subject": range(SUBJECTS), "kind": range(len(concentration))}
    with pm.Model(coords=labels) as model:
        kind = pm.Categorical(
            "subject_kind", pm.Dirichlet("share", np.array(concentration), dims="kind"), dims="subject"
        )
        bihrl.HierarchicalPlanner(
            "walks", MDP, OPTIONS, **{"beta": 0.7} | parameters(kind), group=GROUP, observed=WALKS
        )
    return model


def repertoires(kind):
    omega = pm.Bernoulli("omega", 0.5, dims=("kind", "option"))
    pm.Deterministic("size", omega.sum(axis=1), dims="kind")
    return {"omega": omega[kind]}


def rates(kind):
    rate = 0.1 + 0.8 * pm.Bernoulli("is_common", 0.5, dims=("kind", "option"))
    return {"omega": pm.Bernoulli("omega", rate[kind], dims=("subject", "option"))}


def log_prior_of(kinds, concentration):
    """The Dirichlet–multinomial probability of each row of kinds."""
    counts = (kinds[..., None] == range(len(concentration))).sum(axis=1)
    total = np.sum(concentration)
    return (
        (gammaln(counts + concentration) - gammaln(concentration)).sum(1) + gammaln(total) - gammaln(total + SUBJECTS)
    )


@pytest.mark.parametrize(
    ("concentration", "max_points"), [((1, 1), 10**6), ((1, 1), 200), ((0.5, 3), 200), ((1, 2, 0.7), 4000)]
)
def test_exact_sums_out_the_shares(concentration, max_points):
    n_kinds = len(concentration)
    kinds = np.array(list(product(range(n_kinds), repeat=SUBJECTS)))
    sets = np.array(list(product(range(len(SETS)), repeat=n_kinds)))
    log_joint = BY_SET[sets[:, kinds], range(SUBJECTS)].sum(-1) + log_prior_of(kinds, concentration) - np.log(len(sets))
    found = bihrl.exact(model_of(repertoires, concentration), max_points=max_points)
    assert found.log_evidence == pytest.approx(logsumexp(log_joint))
    # Each subject's own set does not depend on the labels.
    own_sets = (found.points["membership"] * found.points["omega"]).sum("kind") @ found.probability
    assert_allclose(own_sets, np.tensordot(softmax(log_joint), SETS[sets[:, kinds]], 2), atol=1e-9)
    if len(set(concentration)) > 1:
        counts = (kinds[..., None] == range(n_kinds)).sum(axis=1) + concentration
        assert_allclose(found.mean["share"], softmax(log_joint).sum(0) @ counts / counts[0].sum())


@pytest.mark.parametrize("parameters", [repertoires, pytest.param(rates, marks=pytest.mark.slow)])
def test_the_sampler_agrees_with_exact(parameters):
    model = model_of(parameters)
    assert "subject_kind" in Sampler(model).structure.populations[0].names
    found = bihrl.exact(model, max_points=10**6 if parameters is repertoires else 1000)
    idata = bihrl.sample(model=model, **LENGTHS)
    posterior = idata["posterior"].to_dataset()
    assert_allclose(posterior["omega"].mean(("chain", "draw")), found.mean["omega"], atol=0.04)
    assert bihrl.diagnose(idata).converged
    if parameters is repertoires:  # every point was listed, so the labels are chosen by the same rule
        assert_allclose(idata["kinds"]["membership"], found.mean["membership"], atol=0.04)
        assert_allclose(idata["kinds"]["share"], found.mean["share"], atol=0.02)
        assert_array_equal(posterior["size"], posterior["omega"].sum("option"))
        assert_array_equal(idata["kinds"]["membership"].argmax("kind"), [0, 0, 0, 1, 1])


def test_relabelling_undoes_any_permutations_of_three_kinds():
    rng = np.random.default_rng(0)
    relabeller = Relabeller.of(model_of(repertoires, (1, 1, 1)))
    truth = np.repeat([0, 1, 2], [15, 10, 5])
    kinds = np.where(rng.random((200, 30)) < 0.1, rng.integers(3, size=(200, 30)), truth)
    draws = {"subject_kind": kinds, "share": rng.random((200, 3)), "omega": rng.random((200, 3, 2))}
    shuffled = relabeller.permuted(draws, rng.random((200, 3)).argsort(axis=1))
    own_sets = [each["omega"][np.arange(200)[:, None], each["subject_kind"]] for each in (draws, shuffled)]
    assert_array_equal(*own_sets)
    assert (shuffled["subject_kind"] != kinds).mean() > 0.5
    np.testing.assert_equal(relabeller(shuffled), draws)


@pytest.mark.parametrize(
    "parameters",
    [
        lambda kind: {"omega": kind[:, None] * pm.Bernoulli("rare", 1e-6, dims="option")},
        lambda kind: {"omega": [1, 1], "beta": pm.LogNormal("beta", [-1, 1], dims="kind")[kind]},
    ],
)
def test_kinds_that_the_model_tells_apart_keep_their_labels(parameters):
    assert Relabeller.of(model_of(parameters)) is None


@pytest.mark.parametrize("dims", [None, "subject"])
def test_a_depth_is_sampled_and_summed(dims):
    agent = bihrl.Agent(bihrl.LookAhead())
    given = {"agent": agent, "omega": [1, 0], "beta": 0.7}
    walks = bihrl.simulate(MDP, OPTIONS, STARTS, **given, depth=3, horizon=3, seed=0)
    depths = np.arange(2, 7)
    scores = np.array([np.bincount(GROUP, bihrl.log_likelihood(MDP, OPTIONS, walks, **given, depth=d)) for d in depths])
    wanted = depths @ softmax(scores if dims else scores.sum(axis=1), axis=0)
    with pm.Model(coords={"subject": range(SUBJECTS)}):
        depth = pm.DiscreteUniform("depth", 2, 6, dims=dims)
        bihrl.HierarchicalPlanner("walks", MDP, OPTIONS, **given, depth=depth, group=GROUP, observed=walks)
        assert_allclose(bihrl.exact(max_points=5).mean["depth"], wanted)
        drawn = bihrl.sample(**LENGTHS)["posterior"]["depth"]
    assert np.ptp(drawn.to_numpy()) > 1
    assert_allclose(drawn.mean(("chain", "draw")), wanted, atol=0.12)
