"""Fitting by gradient across goals."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from scipy.integrate import quad

import bihrl
from bihrl.inference.goals.batches import BatchLikelihood
from bihrl.inference.goals.spike_and_slab import sample_spike_and_slab
from bihrl.model.likelihood.goal_plan import encode_for_goals
from worlds import linked_nodes, random_case, random_graph


def walks_of(plan, count, n_nodes, rng):
    pairs = rng.integers(n_nodes, size=(count, 2))
    return plan.simulate([bihrl.Trajectory([start], goal=goal) for start, goal in pairs], horizon=15, seed=rng)


@pytest.mark.parametrize("backup", ["boltzmann", "logsumexp"])
@pytest.mark.parametrize(("tolerance", "margin"), [(1e-11, 1e-5), (1e-3, 0.1)])
@pytest.mark.parametrize("seed", range(2))
def test_the_gradient_matches_central_differences(seed, tolerance, margin, backup):
    (mdp, options, setting), rng = random_graph(seed, 3, n_nodes=20), np.random.default_rng(seed)
    fixed = {"goal_reward": 4, "goal_features": {"near": rng.random((20, 20))}, "backup": backup}
    at = np.array([*setting["theta"], 0.5, *setting["omega"], setting["beta"]])

    def plan(at, tolerance=1e-11):
        return bihrl.plan_goals(mdp, options, theta=at[:3], omega=at[3:6], beta=at[6], tolerance=tolerance, **fixed)

    walks, planned = walks_of(plan(at), 60, 19, rng), plan(at, tolerance)
    encoded = encode_for_goals(planned._problem, walks)
    scores, gradients = BatchLikelihood(planned._problem, planned._solver, encoded.starts, encoded.rows)(at, None)
    assert scores.sum() == pytest.approx(plan(at).log_likelihood(walks).sum(), abs=margin)
    ends = [[plan(at + sign * own).log_likelihood(walks).sum() for own in 1e-5 * np.eye(7)] for sign in (1, -1)]
    assert gradients.sum(axis=0) == pytest.approx(np.subtract(*ends) / 2e-5, abs=margin, rel=margin / 10)


def test_it_recovers_rewards_and_options():
    rng, nodes = np.random.default_rng(0), range(0, 60, 5)
    mdp = bihrl.MDP.from_graph(linked_nodes(0, 60), discount=0.9, features=["a", "b"])
    options = [bihrl.Option.go_to(f"to_{node}", node, beta=3, goal_reward=10) for node in nodes]
    fixed = {"goal_reward": 10, "goal_features": {"near": rng.normal(size=(60, 60))}}
    truth = {"theta": {"a": -1, "b": 0.5, "near": 0.3}, "omega": {"to_10": 1.5, "to_35": 0.8}, "beta": 0.7}
    walks = walks_of(bihrl.plan_goals(mdp, options, **truth, **fixed), 3000, 60, rng)
    fit = bihrl.fit_goals(mdp, options, walks, **fixed, seed=0)
    assert fit.converged
    assert fit.overdispersion < 1.5
    assert set(fit.table.query("inclusion > 0.5").index.get_level_values("label")) == set(truth["omega"])
    for key, value in [*((("theta", name), own) for name, own in truth["theta"].items()), (("beta", ""), 0.7)]:
        row = fit.table.loc[key]
        assert abs(row["mean"] - value) < row["q95"] - row["q5"] < 0.3
    plan = bihrl.plan_goals(mdp, options, theta=fit.theta, omega=fit.omega, beta=fit.beta, **fixed)
    assert plan.log_likelihood(walks).sum() == pytest.approx(fit.log_likelihood, abs=1)
    with pytest.warns(bihrl.ConvergenceWarning, match="max_steps"):
        assert not bihrl.fit_goals(mdp, options, walks, **fixed, max_steps=1, seed=0).converged


def test_it_gets_away_from_a_start_whose_planner_avoids_the_goal():
    mdp, fixed = bihrl.MDP.from_graph(linked_nodes(0, 60), discount=0.9), {"goal_reward": 10, "backup": "logsumexp"}
    walks = walks_of(bihrl.plan_goals(mdp, beta=2, **fixed), 1000, 60, np.random.default_rng(0))
    fit = bihrl.fit_goals(mdp, (), walks, **fixed, seed=0)
    again = bihrl.fit_goals(mdp, (), walks, **fixed, start=replace(fit, beta=0.1), seed=0)
    assert again.beta == pytest.approx(2, rel=0.1)


def test_without_intervals_the_mode_is_the_same():
    mdp, options, setting = random_graph(0, 3, n_nodes=20)
    walks = walks_of(bihrl.plan_goals(mdp, options, goal_reward=4, **setting), 500, 19, np.random.default_rng(0))
    whole, bare = (bihrl.fit_goals(mdp, options, walks, goal_reward=4, intervals=own, seed=0) for own in (True, False))
    assert bare.table["mode"].equals(whole.table["mode"])
    assert bare.table.drop(columns="mode").isna().all(axis=None)


def test_spike_and_slab_agrees_with_quadrature():
    precision, pull, p, mean = np.array([[9.0, 2], [2, 4]]), np.array([5.0, 1]), 0.3, 0.8
    draws = sample_spike_and_slab(
        precision, pull, np.array([True, False]), p, mean, np.ones(2), np.random.default_rng(0)
    )

    def likelihood(w):
        return quad(lambda x: np.exp(pull @ [w, x] - [w, x] @ precision @ [w, x] / 2), -8, 8)[0]

    slab, moment = (quad(lambda w, k=k: p * w**k * np.exp(-w / mean) / mean * likelihood(w), 0, 8)[0] for k in (0, 1))
    total = slab + (1 - p) * likelihood(0)
    assert (draws[:, 0] > 0).mean() == pytest.approx(slab / total, abs=0.04)
    assert draws.mean(axis=0) == pytest.approx([moment / total, (1 - 2 * moment / total) / 4], abs=0.04)


def test_what_it_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="deterministic actions"):
        bihrl.fit_goals(random_case(0)[0].mdp(), (), [bihrl.Trajectory([0], goal=1)], goal_reward=1)
    mdp = random_graph(0, 0)[0]
    with pytest.raises(ValueError, match="trajectory 0 has no goal"):
        bihrl.fit_goals(mdp, (), [bihrl.Trajectory([0, 1])], goal_reward=1)
    with pytest.raises(ValueError, match="goes on after its goal 1"):
        bihrl.fit_goals(mdp, (), [bihrl.Trajectory([0, 1, 2], goal=1)], goal_reward=1)


def test_the_interval_from_unfinished_walks_follows_the_curvature_of_their_likelihood():
    mdp, rng = bihrl.MDP.from_graph(nx.cycle_graph(20), discount=0.9), np.random.default_rng(0)
    whole = walks_of(bihrl.plan_goals(mdp, goal_reward=5, beta=0.5), 2000, 20, rng)
    walks = [max(whole, key=lambda own: len(own.states))]
    walks += [bihrl.Trajectory(own.states[:2], goal=own.goal) for own in whole]
    fit = bihrl.fit_goals(mdp, (), walks, goal_reward=5, seed=0)
    plans = (bihrl.plan_goals(mdp, goal_reward=5, beta=fit.beta + own) for own in (-0.01, 0, 0.01))
    curvature = -np.diff([own.log_likelihood(walks).sum() for own in plans], 2)[0] / 0.01**2
    row = fit.table.loc["beta", ""]
    assert row["q95"] - row["q5"] == pytest.approx(3.29 * np.sqrt(fit.overdispersion / curvature), rel=0.2)


def test_a_start_must_be_an_earlier_fit():
    with pytest.raises(ValueError, match="start must be an earlier result"):
        bihrl.fit_goals(bihrl.taxi.mdp(), (), (), goal_reward=5, start={"beta": 1})
