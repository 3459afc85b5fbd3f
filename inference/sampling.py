"""A whole fit: chains from the prior, and a result that holds all that its analysis needs."""

import os
import secrets
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import rvs_in_graph

from bihrl.inference.density import Density, Point
from bihrl.inference.policy_walk import PolicyWalk
from bihrl.inference.random_walk import IntegerWalk, RandomWalk
from bihrl.inference.records import label_observations, provenance
from bihrl.model.parameters import as_count
from bihrl.model.subset import log_size_probabilities

# For graphs that run a few thousand times at most, which is over before Numba would have compiled them.
UNCOMPILED = {"mode": "FAST_COMPILE"}
DRAWS, CHAINS = 1000, 4
_PRIOR_DRAWS = 2000
_MAX_START_TRIES = 100


def sample(
    draws: int = DRAWS,
    *,
    tune: int | None = None,
    chains: int = CHAINS,
    cores: int | None = None,
    seed: int | None = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.DataTree:
    """Sample a model by Metropolis, and return a result that is ready to diagnose, compare and save.

    It is ``pm.sample`` with these additions. Every chain starts from its own draw of the prior. `Subset` and Bernoulli
    variables get `PolicyWalk`, and all others random-walk Metropolis. Points whose likelihood fails are counted. An
    interrupted run raises ``KeyboardInterrupt``, where ``pm.sample`` would return the draws so far.

    Parameters
    ----------
    draws : int
        Draws kept from each chain.
    tune : int, optional
        Draws discarded first. The default is 200, or 300 if some variable is not binary.
    chains : int
    cores : int, optional
        Chains run at once; by default, one for each processor. The draws do not depend on it.
    seed : int, optional
        Without it one is drawn. Either way it is recorded in the result's attributes.
    progressbar : bool
    model : pymc.Model, optional
        The default is the current one.

    Returns
    -------
    xarray.DataTree
        With the groups ``posterior``, ``prior``, ``sample_stats``, ``log_likelihood`` (chain, draw, trajectory) and
        ``observed_data``.
    """
    model = pm.modelcontext(model)
    if not model.free_RVs:
        raise ValueError("there is nothing to infer: give at least one of theta, omega and beta a prior")
    draws, chains = as_count(draws, "draws", least=1), as_count(chains, "chains", least=1)
    tune = None if tune is None else as_count(tune, "tune", least=0)
    cores = default_cores(chains) if cores is None else as_count(cores, "cores", least=1)
    seed = secrets.randbits(32) if seed is None else as_count(seed, "seed", least=0)
    prior_rng, start_rng, chain_rng = np.random.default_rng(seed).spawn(3)

    prior = _draw_prior(model, prior_rng)
    starts = [point for point, _ in islice(points_from_prior(model, start_rng), chains)]
    try:
        idata = pm.sample(
            draws,
            tune=tune,
            chains=chains,
            cores=cores,
            step=_steps(model, starts[0]),
            initvals=starts,
            random_seed=chain_rng,
            progressbar=progressbar,
            quiet=not progressbar,
            compute_convergence_checks=False,  # they divide by zero on an indicator that never varies
            model=model,
        )
    except ValueError as error:
        if "Not enough samples" in str(error):  # how PyMC ends when it is interrupted while tuning
            raise KeyboardInterrupt from None
        raise
    if (idata.posterior.sizes["chain"], idata.posterior.sizes["draw"]) != (chains, draws):
        raise KeyboardInterrupt
    idata["prior"] = prior
    if model.observed_RVs:
        pm.compute_log_likelihood(idata, model=model, progressbar=False, compile_kwargs=UNCOMPILED)
        label_observations(idata, model)
    idata.attrs.update(provenance(seed))
    return idata


def default_cores(chains: int) -> int:
    """Return how many chains run at once."""
    return min(chains, os.cpu_count() or 1)


def is_binary(rv: Any) -> bool:
    """Say whether a free variable is a set of indicators."""
    return log_size_probabilities(rv) is not None or isinstance(rv.owner.op, pm.Bernoulli)


def _steps(model: pm.Model, point: Point) -> list[Any]:
    binary = [rv for rv in model.free_RVs if is_binary(rv)]
    real = [rv for rv in model.free_RVs if rv.dtype.startswith("float")]
    steps: list[Any] = [PolicyWalk(binary, model=model, initial_point=point)] if binary else []
    if real:
        density = steps[0].density if binary else Density(model, point)
        steps.append(RandomWalk(real, density=density, point=point, model=model))
    return steps + [
        IntegerWalk([rv], model=model, initial_point=point) for rv in model.free_RVs if rv not in binary + real
    ]


def _draw_prior(model: pm.Model, rng: np.random.Generator) -> xr.Dataset:
    """Draw the free variables. Where each item's inclusion probability is known exactly, note it too."""
    names = [rv.name for rv in model.free_RVs]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The effect of Potentials")  # they count as likelihood here
            drawn = pm.sample_prior_predictive(_PRIOR_DRAWS, model, names, random_seed=rng, compile_kwargs=UNCOMPILED)
    except NotImplementedError as error:
        raise ValueError(f"chains start from the prior, so it must be a proper one: {error}") from None
    prior = drawn["prior"].to_dataset()[names]
    for rv in filter(is_binary, model.free_RVs):
        if (sizes := log_size_probabilities(rv)) is not None:
            prior[rv.name].attrs["inclusion"] = np.exp(sizes) @ np.arange(len(sizes)) / max(len(sizes) - 1, 1)
        elif not rvs_in_graph(p := rv.owner.op.dist_params(rv.owner)[0]):
            prior[rv.name].attrs["inclusion"] = np.broadcast_to(
                p.eval(**UNCOMPILED), prior[rv.name].shape[2:]
            ).flatten()
    return prior


def points_from_prior(model: pm.Model, rng: np.random.Generator) -> Iterator[tuple[Point, float]]:
    """Draw points that have a finite logp, each with that logp, for as long as they are asked for."""
    draw = make_initial_point_fn(model=model, default_strategy="prior", return_transformed=True)
    logp, misses = model.compile_logp(**UNCOMPILED), 0
    while misses < _MAX_START_TRIES:
        point = draw(int(rng.integers(2**32)))
        if np.isfinite(value := logp(point)):
            misses = 0
            yield point, float(value)
        else:
            misses += 1
    raise ValueError(
        f"none of {_MAX_START_TRIES} draws from the prior has a likelihood: either beta or omega was negative, "
        "or soft value iteration did not converge"
    )
