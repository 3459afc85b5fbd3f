"""Load and score a large sparse world, and show how time and memory grow with its states and with the steps."""

import tempfile
import time
from pathlib import Path

import numpy as np

import bihrl
from measures import duration, in_new_process, keep_to_one_core, peak_gigabytes, print_row

SIZES = [(10_000, 100_000), (100_000, 100_000), (10_000, 1_000_000), (100_000, 1_000_000)]  # states, steps
N_OPTIONS, STEPS_EACH = 10, 100
SETTING = {"beta": 1.0, "theta": [-0.5]}


def build(n_states: int) -> tuple[bihrl.MDP, list[bihrl.Option]]:
    """Return a grid with scattered mud and one goal, and options that each end in one cell."""
    rng, width = np.random.default_rng(0), {10_000: 100, 100_000: 400}[n_states]
    cells = rng.choice(list(".m"), (n_states // width, width), p=[0.8, 0.2])
    cells[-1, -1] = "G"
    mdp = bihrl.MDP.from_grid("\n".join(map("".join, cells)), discount=0.95, goal_reward=10)
    targets = rng.choice(n_states - 1, N_OPTIONS, replace=False)
    return mdp, [bihrl.Option.go_to(f"go_{n}", mdp.states[n]) for n in targets]


def write_data(n_states: int, n_steps: int, path: Path) -> None:
    """Simulate distinct trajectories, so that none is scored for free."""
    mdp, options = build(n_states)
    # Starts are in the top row, far from the goal, so that trajectories run to the horizon.
    starts = np.random.default_rng(1).choice(mdp.states[:50], n_steps // STEPS_EACH)
    drawn = bihrl.simulate(mdp, options, starts, **SETTING, horizon=STEPS_EACH, seed=0)
    bihrl.write_trajectories(drawn, path)


def measure(n_states: int, path: Path) -> list[str]:
    """Return the row for one world and its data."""
    keep_to_one_core()
    bihrl.log_likelihood(bihrl.taxi.mdp(), (), [bihrl.Trajectory(["done"])], beta=1)
    bihrl.plan(bihrl.taxi.mdp(), beta=1)
    idle, times = peak_gigabytes(), [time.perf_counter()]
    mdp, options = build(n_states)
    data = bihrl.read_trajectories(path, mdp)
    times.append(time.perf_counter())
    for betas in ([1.0], [1.0], [1.0, 1.1, 1.2]):  # the first solves the options; the others differ by two evaluations
        bihrl.log_likelihood(mdp, options, data, beta=betas, theta=SETTING["theta"])
        times.append(time.perf_counter())
    peak = peak_gigabytes()
    read, first, one, three = np.diff(times)
    steps, sweeps = sum(len(trajectory.states) - 1 for trajectory in data), bihrl.plan(mdp, options, **SETTING).sweeps
    seconds = map(duration, (read, first, (three - one) / 2))
    added = f"{(peak - idle) * 1e3:.0f} MB"
    return [f"{n_states:,}", f"{steps:,}", *seconds, str(sweeps), added, f"{peak:.1f} GB"]


def main() -> None:
    """Print a row for each size."""
    print_row("states", "steps", "build and read", "first score", "evaluation", "sweeps", "added memory", "peak memory")
    print_row(*["---"] * 8)
    with tempfile.TemporaryDirectory() as folder:
        for n_states, n_steps in SIZES:
            path = Path(folder, f"{n_states}-{n_steps}.csv")
            in_new_process(write_data, n_states, n_steps, path)
            print_row(*in_new_process(measure, n_states, path))


if __name__ == "__main__":
    main()
