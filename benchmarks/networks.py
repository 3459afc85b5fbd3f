"""Recursive logit on the shared town, and Rust's buses, on one core, against special-purpose solvers."""

import runpy
from collections.abc import Callable

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
from scipy import sparse
from scipy.sparse.linalg import splu

import bihrl
from bihrl.model.agents.compiled import as_solver
from bihrl.model.agents.problem import Problem
from bihrl.model.solvers.fixed_point import MAX_SWEEPS, TOLERANCE, FixedPointSolver
from measures import in_turn, keep_to_one_core, print_times, shared_file

SCALES = 1 + np.arange(6) / 100  # of the true θ, one for each round


def compiled(graph: nx.DiGraph, trips: list[bihrl.Trajectory]) -> tuple[Callable, Callable]:
    """Return the log-likelihood of the trips as a function of θ, and that with its gradient."""
    town = bihrl.MDP.from_graph(graph, discount=1, reward=0, features=["length", "highway=primary", "step"])
    tasks = bihrl.goal_tasks(town.with_turns(["left", "back"]), trips, reward=0)
    with pm.Model() as model:
        theta = pm.Flat("theta", shape=5)
        bihrl.HierarchicalPlanner("trips", tasks, theta=theta, beta=1, backup="logsumexp", observed=trips)
    value, both = model.compile_logp(), model.compile_fn([model.logp(), model.dlogp()], inputs=model.value_vars)
    # At the very same θ, the second would find the plans of the first.
    return lambda theta: value({"theta": theta}), lambda theta: both({"theta": theta * (1 + 1e-9)})


def streets() -> None:
    """Time the town as it is, and with each goal at the end of a link of its own."""
    yardstick = runpy.run_path(str(shared_file("yardstick/streets.py")))
    thetas = SCALES[:, None] * yardstick["TRUTH"]
    graph = nx.read_graphml(shared_file("streets/streets.graphml"))
    paths = [path.split() for path in pd.read_csv(shared_file("streets/trips.csv"))["path"]]
    value, both = compiled(graph, [bihrl.Trajectory(path, goal=path[-1]) for path in paths])
    theirs = yardstick["load"]()
    np.testing.assert_allclose(value(thetas[0]), theirs(thetas[0]))
    times = in_turn([value, both, theirs], thetas)
    print_times("1,832 trips to 466 goals, with turns", times[0], "yardstick", times[2], "≤ 0.5")
    print_times("the same, with the gradient", times[1], "yardstick", times[2], "≤ 1")

    goals = sorted({path[-1] for path in paths})
    for goal in goals:
        graph.add_node(f"{goal} end", **graph.nodes[goal])
        graph.add_edge(goal, f"{goal} end", length=0, highway="service")
    value, _ = compiled(graph, [bihrl.Trajectory([*path, f"{path[-1]} end"], goal=f"{path[-1]} end") for path in paths])
    with np.errstate(invalid="ignore"):  # the last links have no heading
        links = yardstick["Streets"](graph)
    size = len(links.links)
    units = np.zeros((size, len(goals)), order="F")
    units[[links.number[goal, f"{goal} end"] for goal in goals], range(len(goals))] = 1

    def by_scipy(theta: np.ndarray) -> np.ndarray:
        weights = sparse.csc_array((np.exp(links.features @ theta), (links.source, links.target)), (size, size))
        return splu(sparse.eye_array(size, format="csc") - weights).solve(units)

    ours, scipys = in_turn([value, by_scipy], thetas)
    print_times("the value, with a dead end for each goal", ours, "SciPy's `splu` and solve", scipys, "≤ 1")


def buses() -> None:
    """Time the solve alone, to the same residual."""
    problem = Problem(bihrl.MDP.from_table(shared_file("buses/world.csv"), discount=0.9999), ())
    solver = as_solver("logsumexp", TOLERANCE, MAX_SWEEPS)
    (mdp,) = problem.mdps
    n_states = len(mdp.states)
    first = np.zeros(1, np.int64)
    planner = FixedPointSolver(problem.tables, problem.mdps, solver, first, [np.arange(n_states)])
    transitions = mdp.discount * mdp.pairs.transitions.toarray().reshape(n_states, 2, n_states)
    features = mdp.pairs.features.toarray().reshape(n_states, 2, 2)

    def by_numpy(theta: np.ndarray) -> np.ndarray:
        reward, values = features @ theta, np.zeros(n_states)
        while True:
            q = reward + transitions @ values
            backed_up = np.logaddexp(q[:, 0], q[:, 1])
            if abs(backed_up - values).max() <= TOLERANCE:
                return values
            tangent = np.einsum("sa,sat->st", np.exp(q - backed_up[:, None]), transitions)
            values = values + np.linalg.solve(np.eye(n_states) - tangent, backed_up - values)

    def by_bihrl(theta: np.ndarray) -> np.ndarray:
        return planner.solve(planner.jobs(first, np.append(theta, 1.0)[None])).values[0]

    thetas = np.random.default_rng(0).uniform([2, 1], [12, 10], (200, 2))
    np.testing.assert_allclose(by_bihrl(thetas[0]), by_numpy(thetas[0]), atol=1e-3)
    ours, theirs = in_turn([by_bihrl, by_numpy], thetas)
    print_times("one solve of the buses, γ = 0.9999", ours, "dense Newton in NumPy", theirs, "≤ 0.5")


if __name__ == "__main__":
    keep_to_one_core()
    streets()
    buses()
