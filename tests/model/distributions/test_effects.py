"""Link and turn effects, against worlds in which the same rewards are written out."""

from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bihrl
from bihrl.model.distributions.variants import variant

PLANNER = {"beta": 1, "backup": "logsumexp"}
TRIPS = [bihrl.Trajectory(list(path), goal=path[-1]) for path in ["0123", "0543", "101254", "25", "4321"]]


def ring(rewards=None):
    graph = nx.relabel_nodes(nx.cycle_graph(6), str)
    graph.add_edge("2", "5")
    graph = graph.to_directed()
    for tail, head, link in graph.edges(data=True):
        link.update(hill=(int(tail) + 2 * int(head)) % 3, reward=-2 + (rewards or {}).get(f"{tail}>{head}", 0))
    return bihrl.MDP.from_graph(graph, discount=1, reward="reward", features=["hill"])


def model_with(theta=lambda: pm.Normal("theta", dims="feature"), **more):
    tasks = bihrl.goal_tasks(ring(), TRIPS, reward=0)
    with pm.Model(coords=bihrl.coords(tasks)) as model:
        bihrl.HierarchicalPlanner("trips", tasks, theta=theta(), **PLANNER, observed=TRIPS, **more)
    return model


def scores(model, point):
    (logp,) = model.logp(model["trips"], sum=False)
    return model.compile_fn(logp, inputs=model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore")(point)


def test_effects_are_rewards_that_the_agent_foresees():
    model = model_with(link_effects=pm.HalfNormal.dist(1), turn_effects=0.2)
    links, turns = model.coords["link"], model.coords["turn"]
    assert (len(links), len(turns), model.coords["feature"]) == (14, 34, ("hill",))
    rng = np.random.default_rng(0)
    by_link, by_turn = rng.normal(0, 0.2, 14), rng.normal(0, 0.2, 34)
    point = {"theta": [-0.3], "link_effects": by_link, "turn_effects": by_turn, "link_effects_sd_log__": 0.0}

    table = pd.DataFrame([turn.split(">") for turn in turns], columns=["previous", "state", "next"]).assign(x=by_turn)
    town = ring(dict(zip(links, by_link, strict=True))).with_turns(["x"], table=table)
    wanted = bihrl.log_likelihood(bihrl.goal_tasks(town, TRIPS, reward=0), (), TRIPS, theta=[-0.3, 1], **PLANNER)
    assert_allclose(scores(model, point), wanted, atol=1e-6)
    assert_allclose(scores(variant(model, {"theta": pm.Laplace.dist(0, 1)}), point), wanted, atol=1e-6)
    assert model["turn_effects_sd"].eval(mode="FAST_COMPILE") == 0.2
    assert {f"{tail}>{head}" for trip in TRIPS for tail, head in pairwise(trip.states)} <= set(links)


def test_groups_share_the_effects():
    theta, group = np.array([[-0.3], [0.2]]), [0, 1, 0, 1, 1]
    model = model_with(lambda: theta, link_effects=0.3, group=group)
    by_link = np.linspace(-0.5, 0.5, 14)
    tasks = bihrl.goal_tasks(ring(dict(zip(model.coords["link"], by_link, strict=True))), TRIPS, reward=0)
    wanted = bihrl.log_likelihood(tasks, (), TRIPS, theta=theta, group=group, **PLANNER)
    assert_allclose(scores(model, {"link_effects": by_link}), wanted, atol=1e-6)


@pytest.mark.parametrize("sd", [0, -1, [1, 2], "wide", True, pm.Normal.dist(1, 1)])
def test_a_standard_deviation_must_be_positive(sd):
    with pytest.raises(ValueError, match="link_effects is their standard deviation"):
        model_with(link_effects=sd)
