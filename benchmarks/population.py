"""A study of 87 people's trips round a ring, with habits, pooled sets and pooled β. Version 0.3.0 can run this too.

The arguments, if any, are the draws and the tuning draws of each of two chains, and the number of kinds of people.
"""

import sys

import arviz as az
import networkx as nx
import numpy as np
import pymc as pm

import bihrl
from measures import duration, print_row

PEOPLE, TRIPS, STATIONS = 87, 80, 10
SKILLS, SHARE_WITH_SKILLS = [0, 3, 6], 0.6


def simulated_model(n_kinds: int = 1, n_people: int = PEOPLE, n_trips: int = TRIPS) -> pm.Model:
    """Simulate the people, and offer an option to every station."""
    rng = np.random.default_rng(0)
    ring = nx.DiGraph()
    for key, step in [("right", 1), ("left", -1)]:
        ring.add_edges_from([(station, (station + step) % STATIONS) for station in range(STATIONS)], key=key)
    mdp = bihrl.MDP.from_graph(ring, action="key", discount=0.95)
    options = [bihrl.Option.go_to(f"to_{station}", station) for station in range(STATIONS)]
    group = np.repeat(range(n_people), n_trips)
    first = rng.integers(STATIONS, size=len(group))
    last = (first + rng.integers(2, STATIONS - 1, size=len(group))) % STATIONS
    trips = zip(first.tolist(), last.tolist(), group.tolist(), strict=True)
    starts = [bihrl.Trajectory([start], goal=goal, subject=person) for start, goal, person in trips]
    tasks = bihrl.goal_tasks(mdp, starts, reward=0)
    skills = np.outer(rng.random(n_people) < SHARE_WITH_SKILLS, np.isin(range(STATIONS), SKILLS))
    agents = {"omega": skills, "beta": rng.lognormal(-0.2, 0.3, n_people), "perseveration": 1, "lapse": 0.02}
    walks = bihrl.simulate(tasks, options, starts, **agents, group=group, horizon=500, seed=rng)
    with pm.Model(coords=bihrl.coords(tasks, options) | {"subject": range(n_people)}) as model:
        if n_kinds == 1:
            rate = pm.Beta("rate", 1, 1, dims="option")
        else:
            model.add_coord("kind", range(n_kinds))
            kind = pm.Categorical(
                "subject_kind", pm.Dirichlet("kind_share", np.ones(n_kinds), dims="kind"), dims="subject"
            )
            rate = pm.Beta("rate", 1, 1, dims=("kind", "option"))[kind]
        parameters = {
            "omega": pm.Bernoulli("omega", rate, dims=("subject", "option")),
            "beta": pm.LogNormal("beta", pm.Normal("mu"), pm.HalfNormal("sigma", 0.5), dims="subject"),
            "perseveration": pm.Normal("perseveration", 0, 2),
            "lapse": pm.Beta("lapse", 1, 9),
        }
        bihrl.HierarchicalPlanner("walks", tasks, options, **parameters, group=group, observed=walks)
    return model


def main(draws: int = 300, tune: int = 200, n_kinds: int = 1) -> None:
    """Divide the least ESS of a real variable or an undecided indicator by the time of tuning and sampling."""
    with simulated_model(n_kinds):
        posterior = bihrl.sample(draws, tune=tune, chains=2, seed=0, progressbar=False)["posterior"]
    ess = az.ess(posterior).to_dataset()
    for name in ess.keys() & {"omega", "subject_kind"}:
        ess[name] = ess[name].where(abs(posterior[name].mean(("chain", "draw")) - 0.5) < 0.45)
    least, seconds = float(ess.min().to_array().min()), posterior.attrs["sampling_time"]
    work = f"effective samples a second, {PEOPLE} subjects ({least:.0f} in {duration(seconds)})"
    print_row(work, f"{least / seconds:.3g}", "", "", "")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
