import arviz as az
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

import bihrl
from worlds import BACKUPS, deterministic, grid, small_problem

POINT = {"theta": np.array([0.5, -1, 0.2]), "omega": np.array([1, 0, 2.5, 0.1]), "beta": np.array(0.7)}


def free_model(mdp, options, data, **arguments):
    with pm.Model(coords=bihrl.coords(mdp, options)) as model:
        theta, omega, beta = pm.Normal("theta", dims="feature"), pm.Normal("omega", dims="option"), pm.Normal("beta")
        bihrl.HierarchicalPlanner(
            "rides", mdp, options, theta=theta, omega=omega, beta=beta, observed=data, **arguments
        )
    return model


def compile_scores(model, mode):
    logp = model.compile_fn(model.logp(model.observed_RVs, sum=False)[0], inputs=model.value_vars, mode=mode)
    return lambda **changes: logp({name: value for name, value in (POINT | changes).items() if name in model})


@pytest.mark.parametrize(
    ("mode", "backup"), [("NUMBA", "boltzmann"), ("NUMBA", "max"), *(("FAST_COMPILE", b) for b in BACKUPS)]
)
def test_the_op_gives_one_log_likelihood_per_trajectory_and_rejects_negative_values(mode, backup):
    problem = small_problem()
    scores = compile_scores(free_model(*problem, backup=backup), mode)
    assert_allclose(scores(), bihrl.log_likelihood(*problem, **POINT, backup=backup), rtol=1e-12)
    assert_array_equal(scores(beta=np.array(-0.1)), [-np.inf] * 6)
    assert_array_equal(scores(omega=np.array([1.0, -1, 0, 0])), [-np.inf] * 6)


@pytest.mark.parametrize("mode", ["NUMBA", "FAST_COMPILE"])
def test_a_failed_point_is_rejected_with_a_warning(mode):
    problem = small_problem()
    starved, usual = (compile_scores(free_model(*problem, **own), mode) for own in ({"max_sweeps": 2}, {}))
    for evaluate in (starved, lambda: usual(beta=np.array(np.nan)), lambda: usual(theta=np.full(3, np.nan))):
        with pytest.warns(bihrl.ConvergenceWarning, match="rejected"):
            assert_array_equal(evaluate(), [-np.inf] * 6)


def test_groups_and_tasks():
    (first, options, one), (second, other_options, two) = small_problem(0), small_problem(1)
    mdps, by_task = {"a": first, "b": second}, {"a": options, "b": other_options}
    data = [bihrl.Trajectory(own.states, task=task) for task, some in [("b", two), ("a", one)] for own in some]
    group, beta = np.arange(12) % 3, np.array([0.2, 1, 3])
    with pm.Model() as model:
        theta = pm.Normal("theta", shape=3)
        parameters = {"theta": theta, "omega": np.eye(4)[:3], "beta": pm.Normal("beta", shape=3)}
        bihrl.HierarchicalPlanner("rides", mdps, by_task, **parameters, group=group, observed=data)
    wanted = bihrl.log_likelihood(
        mdps, by_task, data, theta=POINT["theta"], omega=np.eye(4)[:3], beta=beta, group=group
    )
    assert_allclose(compile_scores(model, "FAST_COMPILE")(beta=beta), wanted)


def test_logp_reads_the_value_that_it_is_given():
    mdp, options, data = small_problem()
    with pm.Model():  # the twins are alike, but their draws are not
        rides = bihrl.HierarchicalPlanner("rides", mdp, options, **POINT, observed=data * 2)
    draw = pm.draw(rides, random_seed=0, mode="FAST_COMPILE")
    wanted = bihrl.log_likelihood(mdp, options, bihrl.predicted_trajectories(rides, draw), **POINT)
    assert_allclose(pm.logp(rides, draw).eval(mode="FAST_COMPILE"), wanted)
    draw[1, 1] = 10**6  # no such state
    assert pm.logp(rides, draw).eval(mode="FAST_COMPILE")[0] == -np.inf


def test_predictive_draws_follow_the_likelihood():
    mdp, options = grid(2, [-1, 0, -2, -1]).mdp(), [bihrl.Option.sequence("east, south", [1, 2])]
    with pm.Model():
        rides = bihrl.HierarchicalPlanner("rides", mdp, options, beta=0.4, observed=[bihrl.Trajectory([0, 1, 3])])
    drawn = [bihrl.predicted_trajectories(rides, draw)[0] for draw in pm.draw(rides, 5000, random_seed=0)]
    _, first, counts = np.unique([own.actions for own in drawn], axis=0, return_index=True, return_counts=True)
    expected = 5000 * np.exp(bihrl.log_likelihood(mdp, options, [drawn[index] for index in first], beta=0.4))
    assert len(counts) == 16
    assert chisquare(counts, expected).pvalue > 1e-4


def test_plain_pymc_workflow(taxi, skills):
    data = bihrl.simulate(taxi, skills, ["x2y3_taxi_B", "x0y0_taxi_B", "x4y0_taxi_B"], beta=0.8, seed=0)
    with pm.Model(coords=bihrl.coords(taxi, skills)) as model:
        theta = bihrl.Subset("theta", max_size=5, uniform_over="size", dims="feature")
        omega = bihrl.Subset("omega", max_size=3, dims="option")
        rides = bihrl.HierarchicalPlanner("rides", taxi, skills, theta=theta, omega=omega, beta=0.8, observed=data)
        idata = pm.sample(200, tune=50, chains=2, random_seed=0, compute_convergence_checks=False, quiet=True)
        pm.compute_log_likelihood(idata, progressbar=False)
        prior = pm.sample_prior_predictive(5, random_seed=0)["prior_predictive"]
        posterior = pm.sample_posterior_predictive(idata.isel(draw=slice(5)), random_seed=0, progressbar=False)

    assert "theta_accepted" in idata["sample_stats"]  # PolicyWalk was chosen
    sets = {name: idata["posterior"][name].values for name in ("theta", "omega")}
    assert_allclose(idata["log_likelihood"]["rides"], bihrl.log_likelihood(taxi, skills, data, **sets, beta=0.8))
    assert az.loo(idata, pointwise=True).elpd_i.shape == (3,)
    for draws in (prior["rides"], posterior["posterior_predictive"]["rides"]):
        predicted = [bihrl.predicted_trajectories(rides, draws[0, draw]) for draw in range(5)]
        assert len(set(map(tuple, predicted))) == 5
        for twins in predicted:
            assert [(own.id, own.states[0]) for own in twins] == [(own.id, own.states[0]) for own in data]
            assert all(own.cut == (own.states[-1] != "done") for own in twins)
    assert "rides ~ HierarchicalPlanner(" in model.str_repr()


@pytest.mark.parametrize(("horizon", "lengths"), [(None, [100, 1]), (7, [7, 7])])
def test_predictive_horizons(taxi, horizon, lengths):
    data = [bihrl.Trajectory(["x3y4_taxi_B", "done"]), bihrl.Trajectory(["x0y0_R_B", "x0y1_R_B"])]
    with pm.Model():
        rides = bihrl.HierarchicalPlanner("rides", taxi, beta=0.8, backup="logsumexp", horizon=horizon, observed=data)
    drawn = bihrl.predicted_trajectories(rides, pm.draw(rides, random_seed=0, mode="FAST_COMPILE"))
    assert [(len(own.actions), own.cut) for own in drawn] == [(length, True) for length in lengths]


def test_a_warning_where_only_the_product_of_beta_and_theta_is_identified():
    world = deterministic([[1, 1]], [[0, 0]], 0.9)._replace(features=np.ones((2, 2, 1)))
    data = [bihrl.Trajectory([0, 1])]
    with pm.Model():
        real, binary, beta = pm.Normal("real", shape=1), pm.Bernoulli("binary", 0.5, shape=1), pm.HalfNormal("beta")
        with pytest.warns(UserWarning, match="only their product is identified"):
            bihrl.HierarchicalPlanner("a", world.mdp(), theta=2 * real, beta=beta, observed=data)
        # Warnings are errors here, so these three show when there is none.
        bihrl.HierarchicalPlanner("b", world.mdp(), theta=binary, beta=beta, observed=data)
        bihrl.HierarchicalPlanner("c", world.mdp(), theta=real, beta=1, observed=data)
        bihrl.HierarchicalPlanner("d", world._replace(reward=np.eye(2)).mdp(), theta=real, beta=beta, observed=data)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"theta": pm.Normal("theta", shape=2)}, r"theta must have one entry per feature \(3\)"),
        (lambda: {"beta": pm.Normal("beta", shape=2)}, "one leading axis, of groups, if group is given"),
        (lambda: {"beta": pm.Normal("beta", shape=2), "group": range(6)}, "beta has only 2 groups"),
        (lambda: {"omega": pm.Bernoulli("omega", 0.5, dims="backwards")}, "lists the options in another order"),
        (lambda: {"beta": -1}, "beta must be finite and not negative"),
        (lambda: {"observed": [[0, 1]]}, "observed must be a sequence of Trajectory"),
    ],
)
def test_bad_arguments_are_named(make, message):
    mdp, options, data = small_problem()
    with pm.Model(coords={"backwards": ["o3", "o2", "o1", "o0"]}), pytest.raises(ValueError, match=message):
        bihrl.HierarchicalPlanner("rides", mdp, options, **{"beta": 1, "observed": data} | make())
