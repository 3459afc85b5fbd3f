"""The information of tasks, against enumeration."""

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from forecasts import posterior_of, starting_in

import bihrl
import oracles
from worlds import as_options, random_policy, random_world

HORIZON = 2


@pytest.fixture(scope="module")
def case():
    """Two skills that an agent may have, and P(trajectory | skills) from each start."""
    rng = np.random.default_rng(1)
    world = random_world(rng, n_states=4)._replace(terminal=np.zeros(4, bool))
    skills = [random_policy(rng, world) for _ in range(2)]
    tables = []
    for start in range(4):
        histories = oracles.histories(world, start, HORIZON)
        policies = [
            oracles.solve(world, skills, theta=np.zeros(2), omega=30 * omega, beta=0.5)[2]
            for omega in oracles.binary_vectors(2)
        ]
        tables.append(
            [[oracles.probability(world, skills, policy, *each) for each in histories] for policy in policies]
        )
    return world.mdp(), as_options(skills), list(map(np.array, tables))


def model_of(mdp, options, p):
    with pm.Model() as model:
        omega = 30 * pm.Bernoulli("has", p, shape=2)
        bihrl.HierarchicalPlanner("walks", mdp, options, omega=omega, beta=0.5, observed=starting_in(0))
    return model


def together(first, second):
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def mutual_information(table):
    return (table * np.log(table / table.mean(axis=0))).sum(axis=1).mean()


def test_information_about_skills_equals_enumeration(case):
    mdp, options, tables = case
    found = bihrl.choose_tasks(
        model_of(mdp, options, 0.5), starting_in(0, 1, 2, 3), 2, horizon=HORIZON, draws=3000, seed=0
    )
    alone = list(map(mutual_information, tables))
    first, second = found["row"].data
    assert first == np.argmax(alone)
    assert found["alone"].data == pytest.approx(alone, abs=3 * found["error"].max().item())
    exact = [alone[first], mutual_information(together(tables[first], tables[second]))]
    assert (abs(found["information"] - exact) < 3 * found["error"]).all()
    assert found["error"].max() < 0.1 * exact[1]
    assert not found.is_near_limit
    assert not len(found["unidentified"])


def test_information_about_hypotheses_equals_enumeration(case):
    mdp, options, tables = case
    models = {"rare": model_of(mdp, options, 0.1), "common": model_of(mdp, options, 0.9)}
    found = bihrl.choose_tasks(models, starting_in(0, 1, 2, 3), 2, horizon=HORIZON, draws=1600, seed=0)
    priors = np.array([np.where(oracles.binary_vectors(2), p, 1 - p).prod(axis=1) for p in (0.1, 0.9)])
    exact = mutual_information(priors @ together(*(tables[row] for row in found["row"].data)))
    assert found["information"][-1] == pytest.approx(exact, abs=3 * found["error"][-1].item())
    assert found["error"][-1] < 0.1 * exact


def test_what_no_candidate_identifies_is_named():
    graph = nx.DiGraph([("a", "b"), ("a", "c"), ("b", "d"), ("c", "d"), ("b", "c"), ("z", "a"), ("z", "b")])
    for edge, data in graph.edges.items():
        data.update(hill=1.0 * (edge == ("a", "b")), wet=1.0 * (edge == ("b", "c")), far=1.0 * (edge == ("z", "a")))
        data["slow"] = 2 * data["hill"]
    mdp = bihrl.MDP.from_graph(graph, discount=1, features=["hill", "slow", "wet", "far"], terminal=["d"])
    with pm.Model() as model:
        bihrl.HierarchicalPlanner("walks", mdp, theta=pm.Normal("theta", shape=4), beta=1, observed=starting_in("a"))
    candidates = pd.DataFrame({"start": ["a", "b", "d"]})
    found = bihrl.choose_tasks(model, candidates, 1, draws=100, seed=0)
    assert found["unidentified"].data.tolist() == ["theta[far]", "theta[hill] against theta[slow]"]
    assert found["start"].item() == "a"
    with pytest.raises(ValueError, match="cannot choose 3 of the 2 candidates"):
        bihrl.choose_tasks(model, candidates, 3, draws=4)


@pytest.mark.filterwarnings("ignore:the fit did not converge")
def test_an_estimate_near_its_limit_says_so():
    mdp = bihrl.MDP.from_grid("ab\ncd", discount=0.5)
    with pm.Model() as model:
        bihrl.HierarchicalPlanner("walks", mdp, theta=pm.Normal("theta", shape=4), beta=1, observed=starting_in("x0y0"))
    found = bihrl.choose_tasks(model, starting_in("x0y0"), 1, draws=20, seed=0)
    assert found.is_near_limit
    assert found["information"] <= np.log(20) + 1e-6
    short = posterior_of(theta=np.random.default_rng(0).normal(size=(10, 4)))
    assert bihrl.choose_tasks(model, starting_in("x0y0"), 1, idata=short, draws=100, seed=0).is_near_limit
