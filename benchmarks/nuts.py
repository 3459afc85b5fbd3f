"""Effective samples a second for 25 real rewards on a grid, on two cores: NUTS against random-walk Metropolis."""

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr

import bihrl
from measures import print_row

LENGTHS = {"chains": 2, "cores": 2, "tune": 500, "draws": 1000}


def samples_a_second(idata: xr.DataTree) -> float:
    """Divide the least ESS by the time of tuning and sampling."""
    return float(az.ess(idata["posterior"]["theta"]).min()) / idata["posterior"].attrs["sampling_time"]


def main() -> None:
    """Print the medians over three data sets of 50 walks."""
    mdp = bihrl.MDP.from_grid(".....\n" * 5, discount=0.9)
    mdp, rates = mdp.with_state_features({cell: [cell] for cell in mdp.states}), []
    planner, quiet = {"beta": 1, "backup": "logsumexp"}, {"quiet": True, "compute_convergence_checks": False}
    for seed in range(3):
        rng = np.random.default_rng(seed)
        walks = bihrl.simulate(mdp, (), mdp.states * 2, theta=rng.normal(0, 0.5, 25), **planner, horizon=10, seed=rng)
        with pm.Model(coords=bihrl.coords(mdp)):
            theta = pm.Normal("theta", 0, 0.5, dims="feature")
            bihrl.HierarchicalPlanner("walks", mdp, theta=theta, **planner, observed=walks)
            fits = [pm.sample(**LENGTHS, step=step, random_seed=seed, **quiet) for step in (None, pm.Metropolis())]
            fits.append(bihrl.sample(**LENGTHS, seed=seed, progressbar=False))
        rates.append(list(map(samples_a_second, fits)))
    nuts, *others = np.transpose(rates)
    for name, rate in zip(["pm.Metropolis", "bihrl.sample"], others, strict=True):
        figures = f"{np.median(nuts):.3g}", f"`{name}`: {np.median(rate):.3g}", f"{np.median(nuts / rate):.3g}"
        print_row("effective samples a second of NUTS, 25 rewards", *figures, "")


if __name__ == "__main__":
    main()
