"""How the cost of a sweep grows with the subjects, who each have their own skills and β under shared priors."""

import numpy as np
import pymc as pm

import bihrl
from measures import print_times

SWEEPS, RIDES_EACH = 40, 3


def seconds_a_sweep(n_subjects: int, seed: int) -> float:
    """Simulate taxi drivers, and time one chain from its start."""
    mdp, rng = bihrl.taxi.mdp(), np.random.default_rng(seed)
    options, group = bihrl.taxi.options(mdp), np.repeat(np.arange(n_subjects), RIDES_EACH)
    starts = [f"x{x}y{y}_R_B" for x, y in rng.integers(5, size=(len(group), 2))]
    skills = rng.random((n_subjects, len(options))) < 0.1
    rides = bihrl.simulate(mdp, options, starts, omega=skills, beta=0.8, group=group, seed=rng)
    with pm.Model(coords=bihrl.coords(mdp, options) | {"subject": range(n_subjects)}):
        omega = pm.Bernoulli("omega", pm.Beta("rate", 1, 9, dims="option"), dims=("subject", "option"))
        beta = pm.Gamma("beta", mu=0.8, sigma=0.2, dims="subject")
        bihrl.HierarchicalPlanner("rides", mdp, options, omega=omega, beta=beta, group=group, observed=rides)
        idata = bihrl.sample(SWEEPS // 2, tune=SWEEPS // 2, chains=1, seed=seed, progressbar=False)
    return idata["posterior"].attrs["sampling_time"] / SWEEPS


if __name__ == "__main__":
    seconds_a_sweep(2, 0)
    few, many = np.array([[seconds_a_sweep(count, seed) for seed in range(3)] for count in (10, 100)])
    print_times("a sweep over 100 subjects", many, "over 10", few, "≤ 15")
