"""The exact posterior, against enumeration written out by hand."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bihrl
from oracles import binary_vectors, subset_prior
from worlds import small_problem


def test_marginals_sets_evidence_and_history():
    problem, betas = small_problem(), np.array([0.2, 0.6, 1.5])
    with pm.Model(coords=bihrl.coords(*problem[:2])):
        theta = pm.Bernoulli("theta", pm.math.switch(pm.DiscreteUniform("keen", 0, 1), 0.7, 0.1), dims="feature")
        omega = bihrl.Subset("omega", max_size=2, uniform_over="size", dims="option")
        beta = pm.math.constant(betas)[pm.Categorical("level", [0.5, 0.3, 0.2])]
        bihrl.HierarchicalPlanner("rides", *problem[:2], theta=theta, omega=omega, beta=beta, observed=problem[2])
        found = bihrl.exact(history=True)
    thetas, omegas = binary_vectors(3), binary_vectors(4)
    scores = bihrl.log_likelihood(*problem, theta=thetas[:, None, None], omega=omegas[:, None], beta=betas)
    of_theta = sum(np.where(thetas, p, 1 - p).prod(1) / 2 for p in (0.7, 0.1))
    prior = np.einsum("t,o,b->tob", of_theta, subset_prior(4, 2, "size"), [0.5, 0.3, 0.2])
    for seen in range(7):
        joint = prior * np.exp(scores[..., :seen].sum(-1))
        assert_allclose(found.history.sel(seen=seen) @ found.points["theta"], joint.sum((1, 2)) @ thetas / joint.sum())
    assert found.log_evidence == pytest.approx(np.log(joint.sum()))
    by_set = joint.sum((0, 2)) / joint.sum()
    assert_allclose(found.mean["omega"], by_set @ omegas)
    members, probability = found.likeliest_sets("omega").iloc[0]
    assert members == tuple(f"o{k}" for k in np.flatnonzero(omegas[by_set.argmax()]))
    assert probability == pytest.approx(by_set.max())


def test_a_set_for_each_subject():
    mdp, options, data = small_problem(n_trajectories=4)
    with pm.Model(coords=bihrl.coords(mdp, options) | {"subject": ["a", "b"]}):
        omega = bihrl.Subset("omega", max_size=2, dims=("subject", "option"))
        bihrl.HierarchicalPlanner("rides", mdp, options, omega=omega, beta=0.6, group=[0, 0, 1, 1], observed=data)
        found = bihrl.exact()
    scores = bihrl.log_likelihood(mdp, options, data, omega=binary_vectors(4), beta=0.6)
    joint = np.exp(scores.reshape(16, 2, 2).sum(-1).T) * subset_prior(4, 2, "set")
    assert_allclose(found.mean["omega"], joint @ binary_vectors(4) / joint.sum(1, keepdims=True))


@pytest.mark.parametrize("case", range(2))
@pytest.mark.slow
def test_reference_values(case, taxi, skills, reference_rides, expected):
    wanted = expected["exact"][case]
    with pm.Model(coords=bihrl.coords(taxi, skills)):
        theta = bihrl.Subset("theta", max_size=5, uniform_over="size", dims="feature")
        fixed = {"omega": dict.fromkeys(wanted["omega"], 1), "beta": wanted["beta"]}
        bihrl.HierarchicalPlanner("rides", taxi, skills, theta=theta, **fixed, observed=reference_rides)
        found = bihrl.exact(history=True)
    assert found.log_evidence == pytest.approx(wanted["log_evidence"], abs=1e-4)
    assert found.mean["theta"].to_series().to_dict() == pytest.approx(wanted["theta_mean"], abs=1e-4)
    is_empty = found.points["theta"].sum("feature") == 0
    assert_allclose(
        (found.history @ is_empty)[-len(wanted["p_no_free_cell_by_rides"]) :],
        wanted["p_no_free_cell_by_rides"],
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("theta", "message"),
    [
        (lambda: pm.Normal("theta", dims="feature"), "theta has no finite list"),
        (lambda: pm.Bernoulli("theta", 0.1, dims="feature"), "33,554,432 combinations.*about [0-9]+ (hour|minute)"),
        (lambda: None, "nothing to infer"),
    ],
)
def test_what_cannot_be_enumerated_is_refused(theta, message, taxi):
    with pm.Model(coords=bihrl.coords(taxi)):
        bihrl.HierarchicalPlanner("rides", taxi, theta=theta(), beta=1, observed=[bihrl.Trajectory(["x0y0_R_B"])])
        with pytest.raises(ValueError, match=message):
            bihrl.exact()


def test_a_prior_that_is_too_large_is_named_as_such_under_cue_values():
    mdp = bihrl.MDP.from_grid("m.G", discount=0.9)
    walks = [bihrl.Trajectory(["x0y0", "x1y0"], ["E"])]
    with pm.Model():
        theta, cue_values = pm.Bernoulli("theta", 0.5, shape=1), np.ones((1, len(mdp.actions)))
        bihrl.HierarchicalPlanner("walks", mdp, theta=theta, beta=1, cue_values=cue_values, observed=walks)
        with pytest.raises(ValueError, match="2 combinations, past the limit"):
            bihrl.exact(max_points=1)
