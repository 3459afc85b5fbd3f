"""What a PyMC user tries in order to predict."""

import networkx as nx
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import bihrl

FAST = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "progressbar": False, "random_seed": 0}


def line(features):
    graph = nx.path_graph(150)
    nx.set_edge_attributes(graph, dict.fromkeys(graph.edges, {"km": 1, "toll": 0}))  # noqa: RUF024
    return bihrl.MDP.from_graph(graph, discount=1, features=features)


def model_of(mdp, trips, labels=None):
    with pm.Model(coords=bihrl.coords(labels or mdp)) as model:
        tasks, theta = bihrl.goal_tasks(mdp, trips, reward=0), pm.Normal("theta", dims="feature")
        bihrl.HierarchicalPlanner("trips", tasks, theta=theta, beta=pm.Data("beta", 1.0), backup="max", observed=trips)
    return model


def drawn(model):
    posterior = xr.Dataset({"theta": (("chain", "draw", "feature"), [[[-3.0, 0.0]]])}, {"feature": ["km", "toll"]})
    found = pm.sample_posterior_predictive(xr.DataTree.from_dict({"posterior": posterior}), model, **FAST)
    return bihrl.predicted_trajectories(model["trips"], found["posterior_predictive"]["trips"][0, 0])


STARTS = [bihrl.Trajectory([0], goal=149), bihrl.Trajectory([7], goal=3)]


def test_new_starts_and_goals_give_whole_trips_which_follow_set_data():
    model = model_of(line(["km", "toll"]), STARTS)
    assert [(trip.states[0], trip.states[-1], trip.cut) for trip in drawn(model)] == [(0, 149, False), (7, 3, False)]
    pm.set_data({"beta": 0.0}, model)
    assert drawn(model)[0].cut


@pytest.mark.filterwarnings("default")
def test_a_posterior_is_not_applied_by_position_to_features_in_another_order():
    reordered = line(["toll", "km"])
    with pytest.raises(Warning, match=r"coords changed \(feature\)"):
        drawn(model_of(reordered, STARTS))
    with pytest.raises(ValueError, match="lists the features in another order"):
        model_of(reordered, STARTS, labels=line(["km", "toll"]))


def test_data_containers_say_what_to_do_with_trajectories():
    model = model_of(line(["km", "toll"]), STARTS)
    for attempt in [
        lambda: pm.Data("data", STARTS, model=model),
        lambda: pm.set_data({"beta": STARTS}, model),
        lambda: pm.observe(model, {"trips": STARTS}),
    ]:
        with pytest.raises(ValueError, match="Build the model again with these as observed"):
            attempt()
    assert np.random.default_rng(0).choice(STARTS) in STARTS
