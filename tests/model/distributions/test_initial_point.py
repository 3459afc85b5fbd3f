"""PyMC's own functions on recursive logit, under a prior whose centre has no values."""

import networkx as nx
import numpy as np
import pymc as pm
import pytest
from pymc.model_graph import ModelGraph

import bihrl

PLANNER = {"beta": 1, "backup": "logsumexp"}


@pytest.fixture(scope="module")
def model():
    streets = nx.grid_2d_graph(4, 4).to_directed()
    nx.set_edge_attributes(streets, {link: 80 + 15 * (np.sum(link) % 5) for link in streets.edges}, "length")
    town = bihrl.MDP.from_graph(streets, discount=1, reward=0, features=["length", "step"])
    starts = [bihrl.Trajectory([(0, 0)], goal=(3, 3))] * 60
    tasks = bihrl.goal_tasks(town, starts, reward=0)
    trips = bihrl.simulate(tasks, (), starts, theta=[-0.012, -0.6], **PLANNER, seed=0)
    with pm.Model(coords=bihrl.coords(tasks)) as model:
        theta = pm.Normal("theta", 0, 10, dims="feature")
        bihrl.HierarchicalPlanner("trips", tasks, theta=theta, **PLANNER, observed=trips)
    return model


@pytest.fixture(scope="module")
def estimates(model):
    return bihrl.fit(model, method="laplace", seed=0, progressbar=False)["laplace"]["theta"].to_numpy()


def test_find_map_starts_where_there_are_values(model, estimates):
    found = pm.find_MAP(
        model=model, jitter=False, compile_kwargs={"mode": "FAST_COMPILE"}, return_inferencedata=True, progressbar=False
    )
    assert (abs(found["posterior"]["theta"].squeeze() - estimates[0]) < 0.1 * estimates[1]).all()


@pytest.mark.slow
def test_so_does_pymcs_sampler(model, estimates):
    idata = pm.sample(200, tune=400, chains=1, model=model, random_seed=0, compute_convergence_checks=False, quiet=True)
    assert (abs(idata["posterior"]["theta"].mean(("chain", "draw")) - estimates[0]) < estimates[1]).all()


def test_a_draw_of_rewards_with_no_values_has_no_trajectories(model):
    idata = pm.sample_prior_predictive(12, model=model, random_seed=0)
    length, step = idata["prior"]["theta"][0].to_numpy().T
    tables = idata["prior_predictive"]["trips"][0].to_numpy()
    assert idata["prior"]["theta"].std() > 5
    assert len(bihrl.predicted_trajectories(model["trips"], tables[(100 * length + step).argmin()])) == 60
    with pytest.raises(ValueError, match="rewards have no values"):
        bihrl.predicted_trajectories(model["trips"], tables[(100 * length + step).argmax()])


def test_the_model_can_be_drawn_and_changed(model):
    for _ in range(8):  # it finds shapes by drawing from the prior
        assert len(ModelGraph(model).get_plates()) == 2
    assert not pm.do(model, {"theta": [-0.01, -1.0]}).free_RVs
