"""Drivers with 5 habitual routes among 100 candidates: what is recovered, and how a flat fit is biased."""

from collections import Counter
from time import perf_counter
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm

import bihrl
from measures import duration, print_row, shared_file

TRUTH = {"length": -0.012, "highway=primary": 0.35, "step": -0.6, "left": -0.9, "back": -4.5}
N_CANDIDATES, N_ROUTES, WEIGHT = 100, 5, 2.0
LONGEST_ROUTE = 8  # links
CLEARLY_PRESENT = 0.5  # for the lower end of a weight's 90% interval
PLANNER = {"beta": 1, "backup": "logsumexp"}


def main() -> None:
    """Simulate the shared trips' journeys again, and fit them with and without the candidates."""
    features = ["length", "highway=primary", "step"]
    town = bihrl.MDP.from_graph(shared_file("streets/streets.graphml"), discount=1, reward=0, features=features)
    town = town.with_turns(["left", "back"])
    journeys = bihrl.read_trajectories(shared_file("streets/trips.csv"), town, path_separator=" ")
    tasks = bihrl.goal_tasks(town, journeys, reward=0, options_see_goal=False)
    rng = np.random.default_rng(0)
    graph = nx.read_graphml(shared_file("streets/streets.graphml"))
    busy = Counter(node for journey in journeys for node in journey.states).most_common(4 * N_CANDIDATES)
    candidates = []
    for target in rng.choice([node for node, _ in busy], N_CANDIDATES, replace=False).tolist():
        nearby = list(nx.single_target_shortest_path(graph, target, cutoff=LONGEST_ROUTE))
        candidates.append(bihrl.Option.go_to(f"to_{target}", target, ties=town.actions, initiation=nearby))
    routes = {option.name: WEIGHT for option in candidates[:N_ROUTES]}
    trips = bihrl.simulate(tasks, candidates, journeys, theta=TRUTH, omega=routes, **PLANNER, seed=rng)

    def fit(name: str, options: list[bihrl.Option], **settings: Any) -> pd.DataFrame:
        began = perf_counter()
        with pm.Model(coords=bihrl.coords(tasks, options)):
            theta = pm.Normal("theta", 0, 10, dims="feature")
            omega = pm.LogNormal("omega", -3, 1.5, dims="option") if options else None
            bihrl.HierarchicalPlanner("trips", tasks, options, theta=theta, omega=omega, **PLANNER, observed=trips)
            diagnosis = bihrl.diagnose(bihrl.fit(method="laplace", **settings, seed=0, progressbar=False))
        print(f"{name}, in {duration(perf_counter() - began)}. {diagnosis}\n", flush=True)
        return diagnosis.table

    tables = {"flat": fit("flat", [])}
    start = {"theta": tables["flat"]["mean"]["theta"].to_numpy(), "omega": 0.05}
    tables["all candidates"] = fit("all candidates", candidates, start=start, draws=50)
    # A weight is never quite 0 under this prior, and many small ones add up. So fit again with the clear ones alone.
    least = tables["all candidates"]["q5"]["omega"]
    kept = [option for option in candidates if least[option.name] > CLEARLY_PRESENT]
    tables["those kept"] = fit("those kept", kept, start=start)

    print_row("feature", "truth", *(f"{name}, 90%" for name in tables))
    print_row(*["---"] * 5)
    for feature, truth in TRUTH.items():
        intervals = ["{q5:.4g} to {q95:.4g}".format(**table.loc["theta", feature]) for table in tables.values()]
        print_row(feature, str(truth), *intervals)
    print(f"\nThe routes are {', '.join(routes)}. Kept:\n{tables['those kept'].loc['omega'][['mean', 'q5', 'q95']]}")


if __name__ == "__main__":
    main()
