"""How often `discover` finds the skills of simulated agents, with no candidates given.

Usage: discovery.py [AGENTS [KIND ...]]. Each agent makes 300 trajectories.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from scipy.optimize import linear_sum_assignment

import bihrl
from bihrl.analysis.checks.segmentation import segments_under
from bihrl.model.agents.inputs import Inputs
from bihrl.model.distributions.observations import only_planner
from measures import print_row

N_TRAJECTORIES = 300
FIRST_SEED = 1000  # the search was developed on lower seeds
ROOMS = Path(__file__).parents[1] / "examples" / "four-rooms" / "rooms.txt"
DOORWAYS = ["x5y2", "x1y5", "x8y6", "x5y9"]
OPPOSITE = dict(zip("NESW", "SWNE", strict=True))
PATCHES = "aa..d..\na......\n...e..b\n.d...bb\n.......\n..c..e.\n..cc...\n"


class Case(NamedTuple):
    """A simulated agent, and what it did."""

    mdp: Any
    options: list[bihrl.Option]
    truth: dict[str, Any]
    trajectories: list[bihrl.SimulatedTrajectory]


def simulated(mdp: Any, options: list[bihrl.Option], starts: Any, seed: int, horizon: int = 200, **truth: Any) -> Case:
    """Draw an agent's trajectories."""
    return Case(mdp, options, truth, bihrl.simulate(mdp, options, starts, **truth, horizon=horizon, seed=seed))


def to_corners(grid: Any, options: list[bihrl.Option], seed: int, **truth: Any) -> Case:
    """Walk from random cells to random corners of a map of 11 by 11."""
    rng = np.random.default_rng([seed, 1])
    mdp = bihrl.MDP.from_grid(grid, discount=0.97)
    corners = ["x0y0", "x10y0", "x0y10", "x10y10"]
    cells = [cell for cell in mdp.states if cell not in corners]
    starts = [bihrl.Trajectory([rng.choice(cells)], id=at, goal=rng.choice(corners)) for at in range(N_TRAJECTORIES)]
    return simulated(bihrl.goal_tasks(mdp, starts, reward=10), options, starts, seed, **truth)


def doorways(seed: int) -> Case:
    """Simulate a walker who can head for each doorway of four rooms."""
    return to_corners(ROOMS, [bihrl.Option.go_to(f"go_{cell}", cell) for cell in DOORWAYS], seed, beta=1)


def taxi(seed: int) -> Case:
    """Simulate the paper's driver, for whom one random cell is free."""
    rng = np.random.default_rng([seed, 1])
    mdp = bihrl.taxi.mdp()
    options = [option for option in bihrl.taxi.options(mdp) if option.name in ("go_x0y0", "go_x4y4")]
    waiting = [state for state in mdp.states[:-1] if state.split("_")[1] not in ("taxi", state[-1])]
    theta = np.eye(len(mdp.feature_names))[rng.integers(len(mdp.feature_names))]
    return simulated(mdp, options, rng.choice(waiting, N_TRAJECTORIES), seed, beta=0.8, theta=theta)


def sequences(seed: int) -> Case:
    """Simulate a walker in an open field, with random sequences of 3, 4 and 5 moves that never turn back."""
    rng = np.random.default_rng([seed, 2])
    options = []
    for length in (3, 4, 5):
        moves = [str(rng.choice(list(OPPOSITE)))]
        while len(moves) < length:
            moves.append(str(rng.choice([move for move in OPPOSITE if move != OPPOSITE[moves[-1]]])))
        options.append(bihrl.Option.sequence("-".join(moves), moves))
    return to_corners(f"{'.' * 11}\n" * 11, options, seed, beta=0.5)


def habits(seed: int) -> Case:
    """Simulate a flat walker in the four rooms, who tends to keep going, seldom turns back, and sometimes lapses."""
    return to_corners(ROOMS, [], seed, beta=1, perseveration=1, backtracking=-1.5, lapse=0.05)


def switching(seed: int) -> Case:
    """Simulate an agent who wants one of three terrains at a time, for 13 steps on average. Two more do not matter."""
    rng = np.random.default_rng([seed, 1])
    mdp = bihrl.MDP.from_grid(PATCHES, discount=0.9, step_reward=0)
    options = [bihrl.Option.learned(terrain, {terrain: 2}, -2.5) for terrain in "abc"]
    starts = rng.choice(mdp.states, N_TRAJECTORIES)
    return simulated(mdp, options, starts, seed, horizon=40, beta=1, omega=[20] * 3, backup="max")


def found_in(case: Case, seed: int, **settings: Any) -> bihrl.Discovery:
    """Discover, by one search, under the agent's own backup."""
    return bihrl.discover(
        case.mdp, case.trajectories, backup=case.truth.get("backup", "boltzmann"), starts=1, seed=seed, **settings
    )


def score_names(case: Case, found: bihrl.Discovery) -> dict[str, float]:
    """Count the true skills, those found, and those that are both."""
    true = {option.name for option in case.options}
    return {"true": len(true), "found": len(found.skills), "matched": len(true & set(found.skills.index))}


def score_theta(case: Case, found: bihrl.Discovery) -> dict[str, float]:
    """Compare θ with that of the same fit without skills."""
    flat = found_in(case, 0, max_named=0, max_learned=0)
    scores = {}
    for name, theta in [("", found.parameters["theta"]), ("flat ", flat.parameters["theta"])]:
        error = theta - case.truth["theta"]
        scores[f"{name}θ error"] = np.sqrt((error**2).mean())
        scores[f"{name}θ bias at the corners"] = error[["x0y0", "x4y4"]].mean()
        scores[f"{name}θ highest at the free cell"] = theta.argmax() == case.truth["theta"].argmax()
    return score_names(case, found) | scores


def score_intentions(case: Case, found: bihrl.Discovery) -> dict[str, float]:
    """Match the learned skills to the true ones by their steps, and compare their rewards and their labels."""
    with pm.Model() as model:
        bihrl.HierarchicalPlanner("walks", case.mdp, case.options, observed=case.trajectories, **case.truth)
    observation = only_planner(model, "this")
    settings = observation.design.agent.settings(case.truth)
    by_truth = segments_under(observation, [Inputs(settings)], [1.0])["probability"].idxmax("option").to_numpy()
    by_found = found.segments["probability"].idxmax("option").to_numpy() if len(found.skills) else ""
    segments = [segment for trajectory in case.trajectories for segment in trajectory.segments]
    true = np.repeat([segment.option or "" for segment in segments], [stop - start for start, stop, _ in segments])

    learned = [skill for skill in found._file.skills if skill.kind == "learned"]
    agreement = np.array([[np.mean((true == name) & (by_found == skill.name)) for skill in learned] for name in "abc"])
    matches = list(zip(*linear_sum_assignment(agreement, maximize=True), strict=True))
    errors = [
        reward - 2 * (terrain == "abc"[real]) for real, at in matches for terrain, reward in learned[at].reward.items()
    ]
    return {
        "true": 3,
        "found": len(found.skills),
        "matched": sum(max(learned[at].reward, key=learned[at].reward.get) == "abc"[real] for real, at in matches),
        "ψ error": np.sqrt(np.mean(np.square(errors))),
        "steps labelled rightly": sum(agreement[match] for match in matches),
        "by the true model": np.mean(by_truth == true),
    }


KINDS: dict[Callable[[int], Case], Callable[[Case, bihrl.Discovery], dict[str, float]]] = {
    doorways: score_names,
    taxi: score_theta,
    sequences: score_names,
    habits: score_names,
    switching: score_intentions,
}


def main(n_agents: int, names: list[str]) -> None:
    """Print a row for each kind of agent. What each agent was given goes to the standard error."""
    print_row("agents", "precision", "recall", "given a false skill", "CPU seconds each", "means")
    print_row(*["---"] * 6)
    for make, score in KINDS.items():
        if names and make.__name__ not in names:
            continue
        rows = []
        for seed in range(FIRST_SEED, FIRST_SEED + n_agents):
            case = make(seed)
            began = time.process_time()
            found = found_in(case, seed)
            rows.append({"seconds": time.process_time() - began} | score(case, found))
            print(seed, [option.name for option in case.options], list(found.skills.index), file=sys.stderr, flush=True)
        table = {key: np.array([row[key] for row in rows], float) for key in rows[0]}
        seconds, true, n_found, matched = (table.pop(key) for key in ("seconds", "true", "found", "matched"))
        print_row(
            make.__name__,
            f"{matched.sum():.0f} of {n_found.sum():.0f}",
            f"{matched.sum():.0f} of {true.sum():.0f}",
            f"{(n_found > matched).sum()} of {n_agents}",
            f"{np.median(seconds):.1f}",
            "; ".join(f"{key} {values.mean():.3f}" for key, values in table.items()),
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20, sys.argv[2:])
