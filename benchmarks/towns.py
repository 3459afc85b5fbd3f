"""Link effects in simulated towns: how often 90% intervals cover the truth, and how long a large fit takes.

Usage: towns.py [TOWNS] [--log FILE] [--draws N], or towns.py --large. A run goes on from what its log holds.
"""

import argparse
import json
import time
import warnings
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm

import bihrl
from measures import duration, print_row

TRUTH = {"length": -0.012, "primary": 0.35, "step": -0.9, "left": -0.7, "back": -2.5}
SD = 0.3
PLANNER = {"beta": 1, "backup": "logsumexp"}


class Town(NamedTuple):
    """A lattice of two-way streets, whose links know their effects, and trips in it."""

    streets: nx.DiGraph
    trips: list[Any]


def world(streets: nx.DiGraph, reward: Any) -> bihrl.MDP:
    """Return the world with this base reward."""
    mdp = bihrl.MDP.from_graph(streets, discount=1, reward=reward, features=["length", "primary", "step"])
    return mdp.with_turns(["left", "back"])


def driven(streets: nx.DiGraph, journeys: list[Any], rng: np.random.Generator) -> list[Any]:
    """Simulate drivers who know the effects, here as plain base rewards."""
    tasks = bihrl.goal_tasks(world(streets, "effect"), journeys, reward=0)
    return bihrl.simulate(tasks, (), journeys, theta=TRUTH, **PLANNER, seed=rng)


def make_town(shape: tuple[int, int], n_goals: int, n_trips: int, rng: np.random.Generator) -> Town:
    """Draw the streets' attributes and effects, and then the trips."""
    streets = nx.grid_2d_graph(*shape).to_directed()
    for (x, y), node in streets.nodes(data=True):
        node.update(x=x, y=y)
    for (_, y), (_, other_y), link in streets.edges(data=True):
        link.update(length=rng.uniform(60, 160), primary=float(y == other_y and y % 3 == 2), effect=rng.normal(0, SD))
    streets = nx.convert_node_labels_to_integers(streets)
    goals = rng.choice(rng.choice(len(streets), n_goals, replace=False), n_trips)
    starts = (goals + rng.integers(1, len(streets), n_trips)) % len(streets)
    journeys = [bihrl.Trajectory([start], goal=goal) for start, goal in np.c_[starts, goals].tolist()]
    return Town(streets, driven(streets, journeys, rng))


def model_of(town: Town) -> pm.Model:
    """Return the model, which knows nothing of the true effects."""
    tasks = bihrl.goal_tasks(world(town.streets, 0), town.trips, reward=0)
    with pm.Model(coords=bihrl.coords(tasks)) as model:
        theta = pm.Normal("theta", 0, 10, dims="feature")
        sd = pm.HalfNormal("link_effects_sd", 1)
        bihrl.HierarchicalPlanner("trips", tasks, theta=theta, link_effects=sd, **PLANNER, observed=town.trips)
    return model


def coverage_in(seed: int, draws: int | None) -> dict[str, float]:
    """Fit one town of 98 links, and return the share of each kind of quantity that its interval covers."""
    rng = np.random.default_rng(seed)
    town = make_town((6, 5), 10, 400, rng)
    model = model_of(town)
    lengths = {"draws": draws, "tune": 30, "chains": 1} if draws else {}
    idata = bihrl.fit(model, **lengths, seed=seed, progressbar=False)
    truth = {("theta", name): value for name, value in TRUTH.items()} | {("link_effects_sd", ""): SD}
    truth |= {("link_effects", f"{tail}>{head}"): effect for tail, head, effect in town.streets.edges(data="effect")}
    table = bihrl.diagnose(idata).table.assign(truth=pd.Series(truth))
    covers = table["truth"].between(table["q5"], table["q95"])
    shares = {**covers["theta"].add_prefix("theta ").astype(float), **covers.groupby("variable").mean()}
    return shares | coverage_after_closure(town, idata, model, rng)


def coverage_after_closure(town: Town, idata: Any, model: pm.Model, rng: np.random.Generator) -> dict[str, float]:
    """Close the busiest street, make the trips again, and judge the links that expect ten of them or more."""
    (tail, head), _ = Counter(step for trip in town.trips for step in pairwise(trip.states)).most_common(1)[0]
    closed = [(tail, head), (head, tail)]
    with warnings.catch_warnings(action="ignore", category=bihrl.ConvergenceWarning):  # of one short chain
        found = bihrl.predict(idata, model, scenarios={"works": {"close": closed}}, seed=0)
    streets = town.streets.copy()
    streets.remove_edges_from(closed)
    taken = Counter(step for trip in driven(streets, town.trips, rng) for step in pairwise(trip.states))
    counts = np.array(
        [taken[int(a), int(b)] for a, b in zip(found["state"].data, found["next_state"].data, strict=True)]
    )
    mean, low, high = found["count"].sel(scenario="works").data.T
    # A count is whole, and one at an interval's end is as much outside as inside.
    shares = {"counts after a closure": (low <= counts) & (counts <= high)}
    shares["the same, with the ends counting half"] = (np.sign(counts - low) + np.sign(high - counts)) / 2
    return {name: covers[mean >= 10].mean() for name, covers in shares.items()}


def time_large() -> None:
    """Fit a town of 1,020 links at the defaults."""
    model = model_of(make_town((16, 17), 200, 1000, np.random.default_rng(0)))
    began, used = time.perf_counter(), time.process_time()
    diagnosis = bihrl.diagnose(bihrl.fit(model, seed=0))
    print(f"{duration(time.perf_counter() - began)}, and {duration(time.process_time() - used)} of CPU. {diagnosis}")


def main() -> None:
    """Print each share, with its standard error over towns."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("towns", type=int, nargs="?", default=50)
    parser.add_argument("--log", type=Path, default=Path("towns.jsonl"))
    parser.add_argument("--draws", type=int, help="take one short chain, in place of the default fit")
    parser.add_argument("--large", action="store_true")
    asked = parser.parse_args()
    if asked.large:
        time_large()
        return
    asked.log.touch()
    for seed in range(len(asked.log.read_text().splitlines()), asked.towns):
        record = coverage_in(seed, asked.draws)
        with asked.log.open("a") as log:
            print(json.dumps(record), file=log)
    shares = pd.read_json(asked.log, lines=True)[: asked.towns]
    print_row(f"90% intervals in {len(shares)} towns", "cover", "standard error")
    print_row(*["---"] * 3)
    for name, column in shares.items():
        print_row(str(name), f"{column.mean():.1%}", f"{column.sem():.1%}")


if __name__ == "__main__":
    main()
