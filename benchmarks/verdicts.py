"""Which model the full field of `compare` picks, for flat agents of five kinds and for agents who have options.

It makes 280 comparisons, so `make bench` leaves it out. Name a world, and then kinds of agent, to run only those.
"""

import sys
import warnings
from typing import Any, NamedTuple

import networkx as nx
import pandas as pd
import pymc as pm

import bihrl
from measures import print_row

DATA_SETS, SUBJECTS = 20, 10
DIFFERING = "differing by subject"
FLAT_WALKS, WALKS = 90, {DIFFERING: 150, "options": 300, "options and habits": 300}
LENGTHS = {"chains": 1, "tune": 100, "draws": 200}  # at the defaults, the whole would take many hours


class World(NamedTuple):
    """A world with one feature, its candidates, and how agents behave in it. The candidate `skill` goes to `place`."""

    mdp: bihrl.MDP
    options: list[bihrl.Option]
    trips: list[tuple[Any, Any]]  # a start and a goal
    place: Any
    liking: float  # for the place; in each world it shows by about 25 nats in 90 walks
    skill: str
    beta: float
    repeats: str

    def tasks(self, mdp: bihrl.MDP, walks: list[bihrl.Trajectory]) -> Any:
        """Give `mdp` the walks' goals, if they have any."""
        return mdp if walks[0].goal is None else bihrl.goal_tasks(mdp, walks, reward=5)


def grid() -> World:
    """Build an open grid with some mud. Its sequences look like perseveration."""
    mdp = bihrl.MDP.from_grid("...mmm\n...mmm\n......\n......\n.....G", discount=0.95, goal_reward=10)
    options = [bihrl.Option.go_to(f"to_{cell}", cell) for cell in ("x5y0", "x0y4")]
    options += [bihrl.Option.sequence(moves, moves) for moves in ("EEE", "SSS")]
    trips = [(start, None) for start in ("x0y0", "x3y1", "x4y0")]
    return World(mdp, options, trips, "x5y0", 1.5, "to_x5y0", 1.5, "previous")


def ring() -> World:
    """Build a ring from an edge list, so that no action has a name that could be repeated."""
    mdp = bihrl.MDP.from_graph(nx.cycle_graph(10), discount=0.95).with_state_features({"busy": [9, 0]})
    options = [bihrl.Option.go_to(f"to_{node}", node) for node in (0, 3, 6)]
    trips = [(start, goal) for goal in (2, 7) for start in (0, 5, 9)]
    return World(mdp, options, trips, 6, 2, "to_6", 0.5, "state")


def agents_in(world: World) -> dict[str, dict[str, Any]]:
    """Return how each kind of agent differs from the plain one."""
    persevering = {"perseveration": 1.5, "repeats": world.repeats}
    keen = {"beta": 1.5}  # at the ring's own β, likings barely show
    with_place = world.mdp.with_state_features({"place": [world.place]})
    return {
        "plain": {},
        "persevering": persevering,
        "averse to turning back": {"backtracking": -3, "beta": 0.2},
        "liking a place": keen | {"theta": [0, world.liking], "mdp": with_place},
        DIFFERING: keen | {"theta": [[0.9], [-0.9]] * (SUBJECTS // 2)},
        "options": {"omega": [world.skill]},
        "options and habits": persevering | {"omega": [world.skill], "backtracking": -1.5, "lapse": 0.05},
    }


def choices_for(world: World, kind: str) -> pd.Series:
    """Count how often each model is chosen. The walks name their subjects only where those differ."""
    n_walks = WALKS.get(kind, FLAT_WALKS)
    subjects = [number * SUBJECTS // n_walks if kind == DIFFERING else None for number in range(n_walks)]
    trips = zip(world.trips * (n_walks // len(world.trips)), subjects, strict=True)
    starts = [bihrl.Trajectory([start], goal=goal, subject=subject) for (start, goal), subject in trips]
    tasks = world.tasks(world.mdp, starts)
    walks = bihrl.simulate(tasks, (), starts, beta=1, seed=0)  # only their starts are used

    agent = {"mdp": world.mdp, "theta": [0], "omega": {}, "beta": world.beta} | agents_in(world)[kind]
    agent |= {"mdp": world.tasks(agent["mdp"], starts), "group": subjects if kind == DIFFERING else None}
    with pm.Model() as truth:
        bihrl.HierarchicalPlanner("walks", options=world.options, observed=walks, **agent)
    with pm.Model(coords=bihrl.coords(tasks, world.options)) as model:
        theta = pm.Normal("theta", dims="feature")
        omega = pm.Bernoulli("omega", 0.5, dims="option")
        beta = pm.Gamma("beta", mu=1, sigma=0.5)
        bihrl.HierarchicalPlanner("walks", tasks, world.options, theta=theta, omega=omega, beta=beta, observed=walks)
    field = bihrl.rivals(model, full=True)
    counts = bihrl.recover_models(field, truths={kind: truth}, count=DATA_SETS, **LENGTHS, seed=0)
    return counts.sel(truth=kind).to_series()


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "no rival lets subjects differ")
    worlds = {"grid": grid, "ring": ring}
    for name in sys.argv[1:2] or worlds:
        world = worlds[name]()
        for kind in sys.argv[2:] or agents_in(world):
            counts = choices_for(world, kind)
            with_options = counts[counts.index.str.startswith("options")].sum()
            chosen = "; ".join(f"{model}: {count}" for model, count in counts[counts > 0].items())
            print_row(name, kind, str(with_options), chosen)
