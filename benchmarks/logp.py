"""Time a compiled `model.logp` on the five reference rides against the single-purpose yardstick."""

import runpy
import time

import numpy as np
import pymc as pm
from shared_files import shared_file

import bihrl

ROUNDS, THETAS_PER_ROUND = 15, 400


def main() -> None:
    """Alternate the two on the same distinct θ, so that a busy machine slows both alike."""
    yardstick = runpy.run_path(str(shared_file("yardstick/taxi.py")))
    mdp = bihrl.taxi.mdp()
    options, rides = bihrl.taxi.options(mdp), bihrl.read_trajectories(shared_file("reference/rides.csv"), mdp)
    with pm.Model(coords=bihrl.coords(mdp, options)) as model:
        theta = bihrl.Subset("theta", max_size=5, uniform_over="size", dims="feature")
        skills = {"go_x0y0": 1, "go_x4y4": 1}
        bihrl.HierarchicalPlanner("rides", mdp, options, theta=theta, omega=skills, beta=0.8, observed=rides)
    logp = model.compile_logp()
    logp(model.initial_point())

    prior, rng = np.exp(yardstick["LOG_PRIOR"]), np.random.default_rng(0)
    rounds = yardstick["THETAS"][rng.choice(len(prior), (ROUNDS, THETAS_PER_ROUND), replace=False, p=prior)]
    ours, theirs = np.zeros((2, ROUNDS))
    for number, thetas in enumerate(rounds):
        points, start = [{"theta": own} for own in thetas.astype(np.int64)], time.perf_counter()
        for point in points:
            logp(point)
        ours[number] = (time.perf_counter() - start) / len(points)
        theirs[number] = yardstick["seconds_per_evaluation"](thetas)
    ratios = ours / theirs
    print(f"compiled model.logp  {np.median(ours) * 1e6:5.0f} µs")
    print(f"yardstick            {np.median(theirs) * 1e6:5.0f} µs")
    print(f"ratio                {np.median(ratios):5.2f} (rounds: {ratios.min():.2f} to {ratios.max():.2f})")


if __name__ == "__main__":
    main()
