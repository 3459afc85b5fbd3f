"""Effective samples a second on the reference study, on two cores, against PyMC's own step for indicators."""

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr

import bihrl
from bihrl._study import Study
from measures import print_row, shared_file

SEEDS = range(1, 6)
LENGTHS = {"draws": 1000, "tune": 200, "chains": 2, "cores": 2}


def samples_a_second(idata: xr.DataTree) -> float:
    """Divide the least ESS of an undecided indicator by the time of tuning and sampling."""
    draws = np.concatenate([idata["posterior"][name] for name in ("theta", "omega")], axis=-1)
    undecided = np.flatnonzero(abs(draws.mean(axis=(0, 1)) - 0.5) < 0.45)
    return min(az.ess(draws[..., at]) for at in undecided) / idata["posterior"].attrs["sampling_time"]


def main() -> None:
    """Print the medians over the seeds."""
    rates, quiet = [], {"quiet": True, "compute_convergence_checks": False}
    with Study(shared_file("reference/rides.toml")).model as model:
        bihrl.sample(1, tune=0, progressbar=False)
        for seed in SEEDS:
            ours = bihrl.sample(**LENGTHS, seed=seed, progressbar=False)
            theirs = pm.sample(**LENGTHS, step=pm.BinaryGibbsMetropolis(model.free_RVs), random_seed=seed, **quiet)
            rates.append([samples_a_second(ours), samples_a_second(theirs)])
    (ours, theirs), ratio = np.median(rates, axis=0), np.median(np.divide(*np.transpose(rates)))
    other = f"`pm.BinaryGibbsMetropolis`: {theirs:.3g}"
    print_row("effective samples a second, five rides", f"{ours:.3g}", other, f"{ratio:.3g}", "≥ 5")


if __name__ == "__main__":
    main()
