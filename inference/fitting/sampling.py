"""A whole fit: chains from the prior, and a result that holds all that its analysis needs."""

import secrets
import time
import warnings
from concurrent.futures import Executor
from itertools import islice
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations
from pymc.pytensorf import rvs_in_graph

from bihrl.inference.exact.enumeration import means_if_cheap
from bihrl.inference.fitting.footprint import Footprint
from bihrl.inference.fitting.methods import (
    CHAINS,
    DRAWS,
    LAPLACE,
    METROPOLIS,
    MODE,
    TITLES,
    Fitter,
    Lengths,
    Method,
    Start,
)
from bihrl.inference.mcmc.chain_log import Chain, stacked
from bihrl.inference.mcmc.chains import Sampler
from bihrl.inference.mcmc.variables import is_binary
from bihrl.inference.objective.density import UNCOMPILED, Density, likelihoods_of
from bihrl.inference.results.kinds import add_kinds_group
from bihrl.inference.results.labelling import labelled
from bihrl.inference.results.records import label_observations, provenance
from bihrl.inference.results.traffic import add_expected_traffic
from bihrl.model.distributions.observations import planners_of
from bihrl.model.distributions.subset import log_size_probabilities
from bihrl.model.runtime.limits import as_count
from bihrl.model.support.errors import InputError

EXACT_MEAN = "exact_mean"
_PRIOR_DRAWS = 2000
_FEWEST_PRIOR_DRAWS = 200
_MOST_PRIOR_VALUES = 2_000_000


def sample(
    draws: int = DRAWS,
    *,
    tune: int | None = None,
    chains: int = CHAINS,
    cores: int | None = None,
    seed: int | None = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Sample a model by Metropolis, and return a result that is ready to diagnose, compare and save.

    Every chain starts from its own draw of the prior. `Subset` and Bernoulli variables get the moves of `PolicyWalk`,
    and all others random-walk Metropolis. Subjects with variables of their own all move at once, also by proposals for
    all of a subject's variables together. While tuning, each chain searches for the posterior's modes, and it then
    jumps between them. A proposal for one group plans for that group alone. Points whose likelihood fails are counted.
    An interrupted run raises ``KeyboardInterrupt``.

    Parameters
    ----------
    draws : int
        Draws kept from each chain.
    tune : int, optional
        Draws discarded first. The default is 200, or 300 if some variable is not binary. The search for modes grows
        with it, and is left out below 50.
    chains : int
    cores : int, optional
        Chains run at once; by default, one for each processor. The draws do not depend on it.
    seed : int, optional
        Without it one is drawn. Either way it is recorded in the result's attributes.
    progressbar : bool
    model : pymc.Model, optional
        The default is the current one.
    executor : concurrent.futures.Executor, optional
        Where the chains run, in place of `cores` threads. The draws do not depend on it either.

    Returns
    -------
    xarray.DataTree
        With the groups ``posterior``, ``prior``, ``sample_stats``, ``log_likelihood`` (chain, draw, trajectory) and
        ``observed_data``. Where the prior is quick to enumerate, ``exact_mean`` holds what `diagnose` checks the draws
        against.
    """
    lengths: dict[str, Any] = {"draws": as_count(draws, "draws", least=1), "tune": tune, "chains": chains}
    return fit(
        model, method="metropolis", **lengths, cores=cores, seed=seed, progressbar=progressbar, executor=executor
    )


def fit(
    model: pm.Model | None = None,
    *,
    method: Method = "auto",
    draws: int | None = None,
    tune: int | None = None,
    chains: int = CHAINS,
    start: Start = None,
    cores: int | None = None,
    seed: int | None = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> xr.DataTree:
    """Fit a model by the method that suits it, or by the one that is named.

    Parameters
    ----------
    model : pymc.Model, optional
        The default is the current one.
    method : {"auto", "metropolis", "nuts", "hmc", "laplace", "mode"}
        ``"metropolis"`` is `sample`. ``"nuts"`` gives the real variables to PyMC's NUTS, and any others to Metropolis.
        ``"auto"`` picks it unless the backup is ``"boltzmann"``, whose likelihood can jump. ``"laplace"`` finds a mode
        of real variables, and draws from a Gaussian with the curvature there. It is approximate, and is checked and
        corrected by importance sampling. ``"mode"`` stops at the mode, for a quick look at a large model: its result
        has that one point in place of draws, and no measure of uncertainty. ``"hmc"`` is Hamiltonian Monte Carlo
        around one mode, for thousands of real variables; ``"auto"`` picks it for link and turn effects.
    draws : int, optional
        For each chain. The default is 1,000, or 500 under ``"hmc"`` and 100 under ``"laplace"``.
    tune, chains, cores, seed, progressbar, executor
        As in `sample`, except that ``"hmc"`` tunes for 100 draws by default.
    start : mapping, optional
        Values of free variables at which to begin, such as ``{"theta": [2, 10]}``. A vector may be given by label.

    Returns
    -------
    xarray.DataTree
        As `sample` returns it; the attribute ``method`` of its ``posterior`` says which was used. ``"laplace"`` adds
        the group ``laplace``, with each variable's ``mode`` and ``se`` along the dimension ``estimate``.
    """
    model = pm.modelcontext(model)
    if not model.free_RVs:
        raise InputError("there is nothing to infer: give at least one of theta, omega and beta a prior")
    lengths = Lengths(draws, tune, chains).checked()
    cores = None if cores is None else as_count(cores, "cores", least=1)
    seed = as_seed(seed)
    prior_rng, *chain_rngs, traffic_rng = np.random.default_rng(seed).spawn(lengths.chains + 2)
    drawn_prior = _draw_variables(model, prior_rng)
    fitter = Fitter(model, method, start)
    prior = _prior_group(model, drawn_prior, fitter.sampler, prior_rng)
    draws, tune = fitter.draws_and_tune(lengths)
    likelihoods = likelihoods_of(model)
    began = time.perf_counter()
    label = f"Fitting by {TITLES[fitter.method]}" if progressbar else None
    drawn, approximation = fitter.run_chains(
        likelihoods, lengths, chain_rngs, executor=executor, cores=cores, progress=label
    )
    about = {"sampling_time": time.perf_counter() - began, "tuning_steps": tune, "method": fitter.method}
    idata = _as_result(model, drawn, about | (approximation.checks if approximation else {}))
    if approximation and approximation.estimates:
        estimates = labelled(model, approximation.estimates, sample_dims=["estimate"])
        idata[LAPLACE] = estimates.assign_coords(estimate=["mode", "se"])
    add_kinds_group(idata, model)
    add_expected_traffic(idata, model, traffic_rng)
    idata["prior"] = prior
    if (means := means_if_cheap(model, Density(fitter.sampler.graph, likelihoods), chains * draws)) is not None:
        idata[EXACT_MEAN] = means
    idata.attrs.update(provenance(seed))
    return idata


def lengths_of(idata: xr.DataTree) -> dict[str, Any]:
    """Return the arguments that would sample as much again."""
    posterior = idata["posterior"]
    tune = posterior.attrs.get("tuning_steps")
    return {
        "draws": posterior.sizes["draw"],
        "tune": None if tune is None else int(tune),
        "chains": posterior.sizes["chain"],
    }


def method_of(idata: xr.DataTree) -> Any:
    """Return the method that made a result. One that records none was made by Metropolis, or is treated so."""
    return idata["posterior"].attrs.get("method", METROPOLIS)


def require_draws(method: str, caller: str) -> None:
    """Refuse to take a mode for a posterior."""
    if method == MODE:
        raise InputError(f'{caller} needs draws, and the method "mode" gives one point; use another')


def as_seed(seed: int | None) -> int:
    """Check a seed, or draw one to record."""
    return secrets.randbits(32) if seed is None else as_count(seed, "seed", least=0)


def _as_result(model: pm.Model, chains: list[Chain], about: dict[str, Any]) -> xr.DataTree:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found chain dimension to be longer")  # a guess that the axes are swapped
        groups = {
            "posterior": labelled(model, stacked([chain.values for chain in chains]), attrs=about),
            "sample_stats": labelled(model, stacked([chain.stats for chain in chains]), attrs=about),
        }
        planners = planners_of(model)
        planner_names = [rv.name for rv in planners]
        scores = stacked([dict(zip(planner_names, chain.scores, strict=True)) for chain in chains])
        log_likelihood = labelled(model, scores)
        if others := [rv.name for rv in model.observed_RVs if rv not in planners]:
            computed = pm.compute_log_likelihood(
                xr.DataTree.from_dict(groups),
                var_names=others,
                extend_inferencedata=False,
                model=model,
                progressbar=False,
                compile_kwargs=UNCOMPILED,
            )
            log_likelihood.update(computed)
    if constants := find_constants(model):
        groups["constant_data"] = labelled(model, constants, sample_dims=[])
    idata = xr.DataTree.from_dict(groups)
    if model.observed_RVs:
        idata["log_likelihood"] = log_likelihood
        idata["observed_data"] = labelled(model, find_observations(model), sample_dims=[])
        label_observations(idata, model)
    return idata


def draw_prior(model: pm.Model, rng: np.random.Generator) -> xr.Dataset:
    """Draw the free variables. Where each item's inclusion probability is known exactly, that is noted."""
    return _prior_group(model, _draw_variables(model, rng), Sampler(model), rng)


def _draw_variables(model: pm.Model, rng: np.random.Generator) -> list[np.ndarray]:
    try:
        n_draws = min(
            _PRIOR_DRAWS, max(_MOST_PRIOR_VALUES // max(Footprint.of(model).n_values, 1), _FEWEST_PRIOR_DRAWS)
        )
        return pm.draw(model.free_RVs, n_draws, rng, **UNCOMPILED)
    except NotImplementedError as error:
        raise InputError(f"chains start from the prior, so it must be a proper one: {error}") from None


def _prior_group(model: pm.Model, drawn: list[np.ndarray], sampler: Sampler, rng: np.random.Generator) -> xr.Dataset:
    if not sampler.has_plain_prior:
        values = stacked([sampler.values_at(point) for point in islice(sampler.walk_prior(rng, 1), _PRIOR_DRAWS)])
        return labelled(model, {rv.name: values[rv.name][None] for rv in model.free_RVs})
    prior = labelled(model, {rv.name: draws[None] for rv, draws in zip(model.free_RVs, drawn, strict=True)})
    for rv in filter(is_binary, model.free_RVs):
        if (sizes := log_size_probabilities(rv)) is not None:
            prior[rv.name].attrs["inclusion"] = np.exp(sizes) @ np.arange(len(sizes)) / max(len(sizes) - 1, 1)
            continue
        p = rv.owner.op.dist_params(rv.owner)[0]
        if not rvs_in_graph(p):
            inclusion = np.broadcast_to(p.eval(**UNCOMPILED), prior[rv.name].shape[2:])
            prior[rv.name].attrs["inclusion"] = inclusion.flatten()
    return prior
