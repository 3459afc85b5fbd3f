import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bihrl
from bihrl.inference.mcmc.steps.moves import NO_ITEM
from bihrl.inference.mcmc.steps.set_walk import SetWalk
from bihrl.model.solvers.fixed_point import FixedPointSolver
from oracles import binary_vectors, subset_prior
from worlds import small_problem

QUIET = {"compute_convergence_checks": False, "quiet": True}
# For each kind: the PyMC variable, and the probability of each binary vector.
PRIORS = {
    "set": (lambda name, dims: bihrl.Subset(name, max_size=2, dims=dims), lambda n: subset_prior(n, 2, "set")),
    "size": (
        lambda name, dims: bihrl.Subset(name, max_size=2, uniform_over="size", dims=dims),
        lambda n: subset_prior(n, 2, "size"),
    ),
    "bernoulli": (
        lambda name, dims: pm.Bernoulli(name, 0.3, dims=dims),
        lambda n: stats.bernoulli(0.3).pmf(binary_vectors(n)).prod(1),
    ),
}


def model_with(prior, problem, **arguments):
    mdp, options, data = problem
    with pm.Model(coords=bihrl.coords(mdp, options)) as model:
        theta, omega = PRIORS[prior][0]("theta", "feature"), PRIORS[prior][0]("omega", "option")
        bihrl.HierarchicalPlanner("rides", mdp, options, theta=theta, omega=omega, beta=0.6, observed=data, **arguments)
    return model


def enumerated_marginals(prior, problem):
    thetas, omegas = binary_vectors(3), binary_vectors(4)
    likelihood = np.exp(bihrl.log_likelihood(*problem, theta=thetas[:, None], omega=omegas, beta=0.6).sum(-1))
    joint = likelihood * np.outer(PRIORS[prior][1](3), PRIORS[prior][1](4))
    return {"theta": joint.sum(1) @ thetas / joint.sum(), "omega": joint.sum(0) @ omegas / joint.sum()}


def assert_means(idata, wanted, least_ess=1000):
    """Within four Monte Carlo standard errors, of chains long enough for that to be a small gap."""
    for name, mean in wanted.items():
        draws = idata["posterior"][name]
        assert az.ess(draws).min() > least_ess
        assert (abs(draws.mean(("chain", "draw")) - mean) < 4 * az.mcse(draws)).all()


@pytest.mark.parametrize("n_trajectories", [4, 0], ids=["data", "no data"])
@pytest.mark.parametrize("prior", PRIORS)
def test_marginals_equal_enumeration(prior, n_trajectories):
    problem = small_problem(n_trajectories=n_trajectories)
    idata = bihrl.sample(1500, cores=1, seed=0, progressbar=False, model=model_with(prior, problem))
    assert_means(idata, enumerated_marginals(prior, problem))
    assert bihrl.diagnose(idata).converged
    for name, mean in enumerated_marginals(prior, problem).items():
        assert_allclose(idata["exact_mean"][name], mean)
    prior_mean = PRIORS[prior][1](4) @ binary_vectors(4)
    assert_allclose(bihrl.diagnose(idata).table.loc["omega", "prior_mean"], prior_mean)
    assert (abs(enumerated_marginals(prior, problem)["omega"] - prior_mean).max() > 0.1) == (n_trajectories > 0)


@pytest.mark.parametrize(
    ("prior", "step"),
    [("size", None), ("size", pm.BinaryGibbsMetropolis), ("bernoulli", None), ("bernoulli", pm.Metropolis)],
)
def test_plain_pm_sample_and_pymcs_own_steps(prior, step):
    problem = small_problem(n_trajectories=4)
    with model_with(prior, problem) as model:
        idata = pm.sample(2500, tune=200, chains=2, cores=1, step=step and step(model.free_RVs), random_seed=0, **QUIET)
    assert_means(idata, enumerated_marginals(prior, problem), least_ess=150)


def test_random_beta_agrees_with_quadrature():
    problem = mdp, options, data = small_problem()
    with pm.Model(coords=bihrl.coords(mdp, options)):
        omega, beta = bihrl.Subset("omega", max_size=2, dims="option"), pm.Normal("beta", 0.3, 0.5)
        bihrl.HierarchicalPlanner("rides", mdp, options, theta=[1, 0, 0], omega=omega, beta=beta, observed=data)
        idata = bihrl.sample(chains=2, cores=1, seed=0, progressbar=False)
    betas, omegas = (np.arange(300) + 0.5) / 100, binary_vectors(4)
    likelihood = np.exp(bihrl.log_likelihood(*problem, theta=[1, 0, 0], omega=omegas, beta=betas[:, None]).sum(-1))
    joint = likelihood * np.outer(stats.norm(0.3, 0.5).pdf(betas), subset_prior(4, 2, "set"))
    assert_means(idata, {"beta": joint.sum(1) @ betas / joint.sum(), "omega": joint.sum(0) @ omegas / joint.sum()}, 400)
    assert bihrl.diagnose(idata).failures == 0  # a negative β is outside the support, which is no failure


def test_each_subjects_set_gets_its_own_posterior():
    mdp, options, data = small_problem(n_trajectories=4)
    with pm.Model(coords=bihrl.coords(mdp, options) | {"subject": ["a", "b"]}):
        omega = bihrl.Subset("omega", max_size=2, dims=("subject", "option"))
        bihrl.HierarchicalPlanner("rides", mdp, options, omega=omega, beta=0.6, group=[0, 0, 1, 1], observed=data)
        idata = bihrl.sample(chains=2, cores=1, seed=0, progressbar=False)
    scores = bihrl.log_likelihood(mdp, options, data, omega=binary_vectors(4), beta=0.6)
    joint = np.exp(scores.reshape(16, 2, 2).sum(-1).T) * subset_prior(4, 2, "set")
    assert_means(idata, {"omega": joint @ binary_vectors(4) / joint.sum(1, keepdims=True)})


def test_200_indicators_under_a_flat_likelihood_move_and_return_the_prior():
    with pm.Model():
        pm.Bernoulli("omega", 0.3, shape=200)
        idata = bihrl.sample(500, tune=50, chains=2, cores=1, seed=0, progressbar=False)
    draws = idata["posterior"]["omega"].values
    assert np.abs(np.diff(draws, axis=1)).mean(axis=(0, 1)).min() > 0.05
    assert draws.mean() == pytest.approx(0.3, abs=0.01)
    assert draws.sum(-1).std() == pytest.approx(np.sqrt(200 * 0.3 * 0.7), rel=0.15)
    assert_allclose(draws.mean(axis=(0, 1)), 0.3, atol=0.1)


def test_chains_cross_between_two_options_that_explain_the_same_steps(taxi, skills, reference_rides):
    with pm.Model(coords=bihrl.coords(taxi, skills)):
        omega = bihrl.Subset("omega", max_size=3, dims="option")
        bihrl.HierarchicalPlanner("rides", taxi, skills, omega=omega, beta=0.8, observed=reference_rides)
        idata = bihrl.sample(500, cores=1, seed=0, progressbar=False)
    rivals = idata["posterior"]["omega"].sel(option=["go_x0y0", "go_x0y1"])
    assert (abs(rivals.diff("draw")).sum("option") == 2).sum("draw").min() > 50


@pytest.mark.slow
def test_spawned_workers_give_the_same_draws_as_one_core_with_a_world_built_from_lambdas():
    step = np.vectorize(lambda state, action: (state + action + 1) % 5)
    mdp = bihrl.MDP.from_arrays(
        np.eye(5)[np.fromfunction(step, (5, 2), dtype=int)],
        np.fromfunction(lambda state, action: -0.1 * state * action, (5, 2)),
        discount=0.8,
        features=np.ones((5, 2, 1)) * np.eye(5)[:, None, :3],
    )
    options = [bihrl.Option.sequence(f"o{n}", [n % 2] * (2 + n // 2)) for n in range(4)]
    with model_with("size", (mdp, options, bihrl.simulate(mdp, options, [0, 1], beta=1, horizon=5, seed=0))):
        one, two = (pm.sample(50, tune=20, chains=3, cores=n, mp_ctx="spawn", random_seed=5, **QUIET) for n in (1, 2))
    xr.testing.assert_equal(one["posterior"], two["posterior"])


def test_a_seed_repeats_a_fit_on_any_number_of_cores_and_is_recorded():
    with model_with("set", small_problem()):
        pm.Normal("real")
        first = bihrl.sample(30, tune=120, chains=3, cores=1, progressbar=False)
        again = bihrl.sample(30, tune=120, chains=3, cores=2, seed=first.attrs["seed"], progressbar=False)
        other = bihrl.sample(30, tune=120, chains=3, cores=1, progressbar=False)
    for group in ("posterior", "prior", "log_likelihood"):
        xr.testing.assert_equal(first[group], again[group])
        assert not first[group].equals(other[group])


@pytest.mark.parametrize("plain", [True, False])
def test_chains_start_from_their_own_draws_of_the_prior(plain, monkeypatch):
    monkeypatch.setattr("bihrl.inference.mcmc.steps.set_walk.propose", lambda *_: (NO_ITEM, NO_ITEM, 0))
    with pm.Model():
        bihrl.Subset("omega", max_size=3, shape=40)
        settings = {"tune": 0, "chains": 6, "cores": 1}
        idata = pm.sample(6, **settings, random_seed=0, **QUIET) if plain else bihrl.sample(6, **settings, seed=0)
    assert len(np.unique(idata["posterior"]["omega"][:, 0], axis=0)) == 6


def test_the_result_is_labelled_by_trajectory_and_loo_works():
    mdp, options, data = small_problem(n_trajectories=30)
    data = [bihrl.Trajectory(own.states, own.actions, id=f"t{own.id}") for own in data]
    with pm.Model(coords=bihrl.coords(mdp, options)):
        theta = pm.Normal("theta", 0, 0.5, dims="feature")
        bihrl.HierarchicalPlanner("rides", mdp, options, theta=theta, beta=0.6, observed=data)
        idata = bihrl.sample(400, chains=2, cores=1, seed=0, progressbar=False)
    assert az.loo(idata, pointwise=True).elpd_i["trajectory"].values.tolist() == [own.id for own in data]
    observed = idata["observed_data"]
    assert_array_equal(observed["length"], [len(own.states) for own in data])
    assert_array_equal(observed["state"], [str(state) for own in data for state in own.states])
    assert_array_equal(observed["action"], [str(action) for own in data for action in (*own.actions, "")])


def test_two_planners_in_one_model_keep_their_own_data():
    mdp, options, data = small_problem()
    with model_with("set", (mdp, options, data)) as model:
        bihrl.HierarchicalPlanner("more", mdp, theta=model["theta"], beta=1, observed=data[:2])
        idata = bihrl.sample(5, tune=0, chains=1, seed=0, progressbar=False)
    assert idata["log_likelihood"]["more"].sizes == {"chain": 1, "draw": 5, "more_trajectory": 2}
    assert idata["observed_data"]["rides_length"].size == 6


@pytest.mark.parametrize("cause", ["no convergence", "NaN in the planner", "NaN elsewhere"])
def test_a_failure_inside_a_chain_is_rejected_counted_warned_about_and_fails_the_verdict(cause):
    # The one state can be left or kept. Keeping it pays θ − 1, which at discount 1 has no value if that is positive.
    # So few sweeps do not get as far as showing that.
    arrays = {"features": [[[1], [0]], [[0], [0]]], "terminal": [False, True]}
    mdp = bihrl.MDP.from_arrays([np.eye(2), np.zeros((2, 2))], [[-1, 0], [0, 0]], discount=1, **arrays)
    with pm.Model():
        bad = pm.Bernoulli("bad", 0.01, shape=1)
        if cause == "NaN elsewhere":
            pm.Potential("other", pm.math.switch(bad[0], np.nan, 0))
        theta = {"no convergence": 2 * bad, "NaN in the planner": pm.math.switch(bad, np.nan, 0)}.get(cause)
        bihrl.HierarchicalPlanner(
            "rides", mdp, theta=theta, beta=1, observed=[bihrl.Trajectory([0, 1])], max_sweeps=100
        )
        with pytest.warns(bihrl.ConvergenceWarning):
            idata = bihrl.sample(50, chains=2, cores=1, seed=0, progressbar=False)
    assert not idata["posterior"]["bad"].any()
    assert bihrl.diagnose(idata).failures == 2  # one point, met by both chains
    assert "could not be computed" in str(bihrl.diagnose(idata))


def test_failures_of_a_real_variable_are_counted_in_each_chain():
    mdp, options, data = small_problem()
    with pm.Model(), warnings.catch_warnings(action="ignore", category=bihrl.ConvergenceWarning):
        bihrl.HierarchicalPlanner("rides", mdp, options, beta=pm.math.sqrt(pm.Normal("x", 0.5)), observed=data)
        idata = bihrl.sample(50, tune=0, chains=2, cores=2, seed=0, progressbar=False)
    assert idata["posterior"]["x"].min() > 0
    assert bihrl.diagnose(idata).failures > 10


@pytest.mark.parametrize("after", [3, 30, 70], ids=["while tuning", "in the first chain", "in the last chain"])
def test_an_interrupted_fit_raises(after, monkeypatch):
    move, calls = SetWalk.step, iter(range(1000))

    def interrupted(*arguments, **settings):
        if next(calls) == after:
            raise KeyboardInterrupt
        return move(*arguments, **settings)

    monkeypatch.setattr(SetWalk, "step", interrupted)
    with pm.Model():
        bihrl.Subset("omega", max_size=3, shape=40)
        with pytest.raises(KeyboardInterrupt):
            bihrl.sample(30, tune=10, chains=2, cores=1, seed=0, progressbar=False)


@pytest.mark.parametrize(
    ("beta", "message"),
    [
        (lambda: 1, "nothing to infer"),
        (lambda: pm.HalfFlat("beta"), "must be a proper one"),
        (lambda: pm.Normal("beta", -9), "beta or omega was negative"),
    ],
)
def test_a_model_that_cannot_start_is_refused(beta, message):
    mdp, options, data = small_problem()
    with pm.Model():
        bihrl.HierarchicalPlanner("rides", mdp, options, beta=beta(), observed=data)
        with pytest.raises(ValueError, match=message):
            bihrl.sample(seed=0)


def test_policy_walk_refuses_a_variable_that_is_not_binary():
    with pm.Model(), pytest.raises(ValueError, match="count is not one"):
        bihrl.PolicyWalk([pm.Poisson("count", 5, shape=2)])


def test_a_proposal_for_one_subject_plans_for_that_subject_alone(monkeypatch):
    planned, solve = [], FixedPointSolver.solve
    monkeypatch.setattr(
        FixedPointSolver, "solve", lambda *given, **how: planned.extend(given[1].stratum) or solve(*given, **how)
    )
    mdp, options, data = small_problem(n_trajectories=12)
    with pm.Model():
        beta = pm.Gamma("beta", mu=1, sigma=0.3, shape=12)
        bihrl.HierarchicalPlanner("rides", mdp, options, beta=beta, group=range(12), observed=data)
        bihrl.sample(50, tune=150, chains=1, seed=0, progressbar=False)
    per_draw = np.bincount(planned) / 200
    assert 1 <= per_draw.min() <= per_draw.max() < 4
