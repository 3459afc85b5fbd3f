"""Models with a goal for each trajectory: the time to build them, to score them, and for a gradient."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import networkx as nx
import numpy as np
import pymc as pm

import bihrl
from bihrl._study import Study
from bihrl.analysis.experiments.wikispeedia.data import Wikispeedia
from bihrl.analysis.experiments.wikispeedia.scoring import top_options
from measures import duration, in_new_process, peak_gigabytes, print_row, seconds_of, shared_file

N_GOALS, N_OPTIONS = 500, 5
STUDY = """\
trajectories = "trips.csv"
[world]
graph = "streets.csv"
directed = false
discount = 0.95
features = ["toll"]
goal_reward = 20
[priors]
theta = { dist = "Normal", mu = 0, sigma = 0.1 }
omega = { dist = "HalfNormal", sigma = 1 }
beta = 1
"""


def write_study(folder: Path) -> None:
    """Write a lattice of 5,000 nodes, and a shortest trip to each goal from a few blocks away."""
    rng = np.random.default_rng(0)
    graph = nx.relabel_nodes(nx.grid_2d_graph(100, 50), lambda node: "x{}y{}".format(*node))
    edges = nx.to_pandas_edgelist(graph)
    edges.assign(toll=rng.random(len(edges)).round(2)).to_csv(folder / "streets.csv", index=False)
    places = rng.choice(list(graph), N_GOALS + N_OPTIONS, replace=False).tolist()
    paths = [list(nx.shortest_path(graph, target=goal).values())[200] for goal in places[:N_GOALS]]
    bihrl.write_trajectories([bihrl.Trajectory(path, goal=path[-1]) for path in paths], folder / "trips.csv")
    options = "".join(f'[[options]]\ngo_to = "{place}"\n' for place in places[N_GOALS:])
    (folder / "study.toml").write_text(STUDY + options)


def lattice(folder: Path) -> pm.Model:
    """Build the study."""
    return Study(folder / "study.toml").model


def wikispeedia(folder: Path, n_options: int) -> pm.Model:
    """Build one planner for all games."""
    data = Wikispeedia(folder)
    training, test = data.split("row")
    games = [*training, *test]
    options = top_options(data.mdp, training, n_options)
    tasks = bihrl.goal_tasks(data.mdp, games, reward=21, options_see_goal=False)
    with pm.Model() as model:
        beta = pm.Gamma("beta", mu=0.4, sigma=0.1)
        bihrl.HierarchicalPlanner("games", tasks, options, beta=beta, observed=games)
    return model


def measure(build: Callable[..., pm.Model], *arguments: object) -> list[str]:
    """Return the row for one model."""
    began = perf_counter()
    model = build(*arguments)
    building = perf_counter() - began
    value = model.compile_logp(mode="FAST_COMPILE")
    both = model.compile_fn([model.logp(), model.dlogp()], inputs=model.value_vars, mode="FAST_COMPILE")
    point = model.initial_point()
    nearby = {name: values + 0.01 for name, values in point.items()}  # so that no plan is remembered
    times = building, seconds_of(value, point), seconds_of(both, nearby)
    return [*map(duration, times), f"{peak_gigabytes():.2f} GB"]


def main(folder: Path) -> None:
    """Print a row for each model."""
    print_row("model", "build", "value", "value and gradient", "peak memory")
    print_row(*["---"] * 5)
    write_study(folder)
    print_row(f"{N_GOALS} goals, 5,000 nodes, {N_OPTIONS} options", *in_new_process(measure, lattice, folder))
    for n_options in (0, 150):
        row = in_new_process(measure, wikispeedia, shared_file("wikispeedia"), n_options)
        print_row(f"Wikispeedia, 3,303 goals, {n_options} options", *row)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
