"""Flows for all the trips of the shared town, on one core, against its likelihood."""

from collections.abc import Callable

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm

import bihrl
from bihrl.model.agents.acting.flows import Trips
from bihrl.model.distributions.observations import only_planner
from measures import in_turn, keep_to_one_core, print_times, shared_file

TRUTH = np.array([-0.012, 0.35, -0.6, -0.9, -4.5])


def main() -> None:
    """Time one draw's exact flows, and those with two simulations for the intervals of counts."""
    graph = nx.read_graphml(shared_file("streets/streets.graphml"))
    paths = [path.split() for path in pd.read_csv(shared_file("streets/trips.csv"))["path"]]
    trips = [bihrl.Trajectory(path, goal=path[-1]) for path in paths]
    town = bihrl.MDP.from_graph(graph, discount=1, reward=0, features=["length", "highway=primary", "step"])
    tasks = bihrl.goal_tasks(town.with_turns(["left", "back"]), trips, reward=0)
    with pm.Model() as model:
        bihrl.HierarchicalPlanner("trips", tasks, theta=TRUTH, beta=1, backup="logsumexp", observed=trips)
    observation = only_planner(model, "this")
    design, rng = observation.design, np.random.default_rng(0)
    demand = Trips(design, np.ones(len(trips)), np.arange(len(trips)), None)
    works = [
        observation.scorer().by_trajectory,
        lambda settings: demand.traffic(settings, 0, rng),
        lambda settings: demand.traffic(settings, 2, rng),
    ]

    # Each gets a θ of its own, or it would find the factorisation of the one before.
    def under_own_theta(at: int) -> Callable[[float], object]:
        return lambda scale: works[at](design.agent.settings({"theta": TRUTH * (scale + at * 1e-9), "beta": 1}))

    likelihood, flows, counts = in_turn(list(map(under_own_theta, range(3))), 1 + np.arange(8) / 100)
    print_times("flows of 1,832 trips to 466 goals, with turns", flows, "their likelihood", likelihood, "≤ 3")
    print_times("the same, and two simulations", counts, "their likelihood", likelihood)


if __name__ == "__main__":
    keep_to_one_core()
    main()
