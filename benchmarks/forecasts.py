"""How well `predict` foresees real people on new problems, and what the tasks of `choose_tasks` are worth."""

import sys
import tempfile
from collections import Counter
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from people import EXAMPLES, study_of
from scipy.special import softmax

import bihrl
from measures import print_row

N_AGENTS, N_CANDIDATES, N_CHOSEN, HORIZON = 400, 40, 5, 100


def steps_in(trajectories: list[bihrl.Trajectory]) -> pd.Series:
    """Return the mean number of times that a trajectory takes each link."""
    return pd.Series(Counter(step for each in trajectories for step in pairwise(each.states))) / len(trajectories)


def tower(fitted: bihrl.FittedAgent) -> None:
    """Predict each problem whose goal was held out, beside a planner that takes shortest paths."""
    problems: dict[tuple[str, str], list[bihrl.Trajectory]] = {}
    for trial in fitted.trajectories.held_out:
        problems.setdefault((trial.states[0], trial.goal), []).append(trial)
    print_row("start", "goal", "moves: people", "predicted", "optimal")
    tables = []
    for (start, goal), trials in problems.items():
        demand = pd.DataFrame({"start": [start], "goal": goal, "count": len(trials)})
        found = fitted.predict(demand, draws=20, simulations=10, seed=0).sel(scenario="study")
        by_link = found.set_index(link=["state", "next_state"])
        flow, low, high = (by_link["count"].sel(statistic=each).to_series() for each in ("mean", "q5", "q95"))
        world = fitted.worlds[None].with_goal(goal, reward=0)
        optimal = bihrl.simulate(world, (), [start] * 5000, beta=50, backup="max", seed=0)
        columns = {"people": steps_in(trials), "predicted": flow / len(trials), "optimal": steps_in(optimal)}
        table = pd.DataFrame({name: column.reindex(flow.index).fillna(0) for name, column in columns.items()})
        is_covered = (table["people"] * len(trials)).round().between(low, high)
        tables.append(table.assign(is_covered=is_covered.where(flow >= 10), problem=len(tables)))
        print_row(start, goal, *(f"{moves:.2f}" for moves in table.sum()))
    links = pd.concat(tables)
    lengths = links.groupby("problem")[list(columns)].sum()
    print_row("agent", "correlation of flows", "flow misplaced", "mean error of length")
    for name in ("predicted", "optimal"):
        misplaced = (links[name] - links["people"]).abs().sum() / (links[name] + links["people"]).sum()
        error = (lengths[name] - lengths["people"]).abs().mean()
        print_row(name, f"{links[name].corr(links['people']):.3f}", f"{misplaced:.1%}", f"{error:.2f}")
    covered = links["is_covered"].dropna()
    print(f"90% intervals cover {covered.mean():.0%} of {len(covered)} counts that expect ten or more;", found.attrs)


def design() -> None:
    """Set chosen and random tasks to agents with any of eight skills, and enumerate each agent's posterior."""
    rng = np.random.default_rng(0)
    rooms = bihrl.MDP.from_grid(EXAMPLES / "four-rooms/rooms.txt", discount=0.97)
    targets = ["x5y2", "x1y5", "x8y6", "x5y9", "x2y2", "x8y2", "x2y8", "x8y9"]
    options = [bihrl.Option.go_to(target, target) for target in targets]
    ends = [rng.choice(rooms.states, 2, replace=False) for _ in range(N_CANDIDATES)]
    candidates = [bihrl.Trajectory([start], goal=goal) for start, goal in ends]
    tasks = bihrl.goal_tasks(rooms, candidates, reward=10)
    with pm.Model() as model:
        omega = pm.Bernoulli("omega", 0.5, shape=len(options))
        bihrl.HierarchicalPlanner("walks", tasks, options, omega=omega, beta=1, observed=candidates)
    chosen = bihrl.choose_tasks(model, candidates, N_CHOSEN, horizon=HORIZON, seed=0)
    print(f"{chosen['information'][-1].item():.2f} ± {chosen['error'][-1].item():.2f} nats were expected")

    sets = np.array(list(product([0, 1], repeat=len(options))))
    truth = rng.integers(len(sets), size=N_AGENTS)
    agents = {"omega": sets[truth], "group": np.arange(N_AGENTS).repeat(N_CANDIDATES), "beta": 1}
    walks = bihrl.simulate(tasks, options, candidates * N_AGENTS, **agents, horizon=HORIZON, seed=rng)
    scores = bihrl.log_likelihood(tasks, options, walks, omega=sets, beta=1).reshape(len(sets), N_AGENTS, -1)

    def recovery(rows: np.ndarray) -> tuple[float, float]:
        posterior = softmax(scores[..., rows].sum(axis=-1), axis=0)
        gained = np.log(len(sets) * posterior[truth, np.arange(N_AGENTS)]).mean()
        return gained, ((posterior.T @ sets > 0.5) == sets[truth]).mean()

    best = recovery(chosen["row"].data)
    print_row("tasks", "nats gained", "skills judged rightly", "sets that gain as much")
    print_row(f"{N_CHOSEN} chosen", f"{best[0]:.2f}", f"{best[1]:.1%}", "")
    for n_tasks in range(N_CHOSEN, N_CANDIDATES + 1):
        found = np.array([recovery(rng.choice(N_CANDIDATES, n_tasks, replace=False)) for _ in range(100)])
        gained, right = found.mean(axis=0)
        print_row(f"{n_tasks} at random", f"{gained:.2f}", f"{right:.1%}", f"{(found[:, 0] >= best[0]).mean():.0%}")
        if gained >= best[0]:
            break


if __name__ == "__main__":
    for wanted in sys.argv[1:] or ["design", "tower"]:
        if wanted == "design":
            design()
        else:
            with tempfile.TemporaryDirectory() as scratch:
                tower(bihrl.FittedAgent.load(study_of("tower", Path(scratch)).path))
