"""The posterior under other priors."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.logprob import conditional_logp
from pytensor.graph.replace import graph_replace

from bihrl.analysis.diagnostics.convergence import diagnose
from bihrl.analysis.diagnostics.fits import have_same_data, require_fit_of
from bihrl.analysis.results.marginals import is_binary as is_indicator
from bihrl.analysis.results.marginals import marginals
from bihrl.inference.fitting.methods import LAPLACE, Start, as_point
from bihrl.inference.fitting.sampling import as_seed, draw_prior, fit, lengths_of, method_of, require_draws
from bihrl.inference.mcmc.chains import Sampler
from bihrl.inference.mcmc.nuts import DIVERGING
from bihrl.inference.mcmc.steps.mode_jump import ASCENTS
from bihrl.inference.mcmc.variables import is_binary
from bihrl.inference.objective.density import FAILURES, UNCOMPILED
from bihrl.inference.objective.importance import MAX_PARETO_K, resampled, weigh
from bihrl.inference.results.draws import SAMPLE_DIMS, group, inputs_at, pooled
from bihrl.model.agents.agent import PARAMETERS
from bihrl.model.distributions.observations import only_planner
from bihrl.model.distributions.tensors import as_plain, shape_of
from bihrl.model.distributions.variants import variant
from bihrl.model.io.labels import unknown
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError

REWEIGHTED, REFITTED = "reweighted", "refitted"
_LEAST_SHARE = 0.1  # of the draws, that the weights must be worth
_PROBES = 300
_MAGNITUDES = (0, 1e-9, 1e-3, 0.1, 0.5, 0.999, 1.001, 3, 10, 100, 1e4)


def swap_priors(
    idata: xr.DataTree,
    model: pm.Model,
    priors: Mapping[str, Mapping[str, Any] | pm.Model],
    *,
    start: Start = None,
    seed: int | None = None,
    executor: Executor | None = None,
    progressbar: bool = False,
) -> dict[str, xr.DataTree]:
    """Return the posterior under each of several other priors.

    The draws are reweighted, and then resampled, if the old prior's support covers the new one's and the weights are
    sound: Pareto k at most 0.7, and an ESS of a tenth of the draws. Otherwise the new model is fitted, by the same
    method and for as long as the old one was.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of `model`.
    model : pymc.Model
    priors : mapping
        From a name to the parameters that change, each a ``.dist()`` or a fixed value, such as
        ``{"sparse": {"omega": pm.Bernoulli.dist(0.05)}}``; or to a whole model.
    start : mapping, optional
        As in `fit`. A refit takes the values of the variables that it has, where its prior allows them.
    seed : int, optional
    executor, progressbar
        As in `sample`.

    Returns
    -------
    dict of xarray.DataTree
        Each has the attributes ``method``, ``"reweighted"`` or ``"refitted"``, and ``reason``.
    """
    require_draws(method_of(idata), "swap_priors")
    require_fit_of(idata, model)
    draws = pooled(idata, model)
    seeds = np.random.SeedSequence(as_seed(seed)).generate_state(len(priors))
    results = {}
    for (name, given), swap_seed in zip(priors.items(), seeds, strict=True):
        if not isinstance(given, pm.Model) and (strays := [key for key in given if key not in PARAMETERS]):
            raise InputError(f"priors[{name!r}]: {unknown('parameter', strays[0], PARAMETERS)}")
        new = given if isinstance(given, pm.Model) else variant(model, given)
        if not have_same_data([model, new]):
            raise InputError(f"priors[{name!r}] observes other trajectories than the model")
        rng = np.random.default_rng(swap_seed)
        log_weights, reason = _try_weights(model, new, draws, rng)
        if log_weights is None:
            method = method_of(idata)
            if method == LAPLACE and any(not rv.dtype.startswith("float") for rv in new.free_RVs):
                again: dict[str, Any] = {}
            else:
                again = {"method": method, **lengths_of(idata)}
            again["start"] = {key: value for key, value in (start or {}).items() if _allows(new, key, value)}
            result = fit(new, **again, seed=int(swap_seed), executor=executor, progressbar=progressbar)
        else:
            result = _resampled(idata, log_weights, rng)
            result["prior"] = draw_prior(new, rng)
        result.attrs.update(method=REFITTED if log_weights is None else REWEIGHTED, reason=reason)
        results[name] = result
    return results


def side_by_side(results: Mapping[str, xr.DataTree]) -> xr.Dataset:
    """Put the marginals of several results into one table.

    Parameters
    ----------
    results : mapping from a name to an xarray.DataTree
        Such as ``{"fitted": idata} | swap_priors(idata, model, priors)``.

    Returns
    -------
    xarray.Dataset, dims (prior, quantity)
        ``mean``, ``q5`` and ``q95``; ``how`` (prior,) each was come by; and ``is_indicator`` (quantity,). The
        coordinates ``var_name`` and ``label`` name each quantity.
    """
    table = pd.concat({name: marginals(result) for name, result in results.items()}, axis=1)
    columns = {
        name: (("prior", "quantity"), table.xs(name, axis=1, level=1).to_numpy().T) for name in ("mean", "q5", "q95")
    }
    how = [_how(result) for result in results.values()]
    names = {
        name: ("quantity", list(table.index.get_level_values(at))) for at, name in enumerate(("var_name", "label"))
    }
    indicators = {
        name for result in results.values() for name, draws in group(result, "posterior").items() if is_indicator(draws)
    }
    kinds = ("quantity", table.index.get_level_values(0).isin(indicators))
    return xr.Dataset(columns | {"how": ("prior", how), "is_indicator": kinds}, names | {"prior": list(results)})


def _allows(model: pm.Model, name: str, value: Any) -> bool:
    """Say whether a model has this free variable, and its prior has this value in its support."""
    try:
        point = model.initial_point(0) | as_point(model, {name: value})
    except InputError:
        return False
    return bool(np.isfinite(model.compile_logp(model[name], **UNCOMPILED)(point)))


def _how(result: xr.DataTree) -> str:
    method = result.attrs.get("method")
    verdict = "" if method == REWEIGHTED else str(diagnose(result))
    return f"{method}: {result.attrs['reason']}. {verdict}".strip() if method else f"fitted. {verdict}"


def _try_weights(
    old: pm.Model, new: pm.Model, draws: list[list[Any]], rng: np.random.Generator
) -> tuple[Floats | None, str]:
    """Return log weights if they will do, and say why or why not."""
    kinds = [{rv.name: (rv.dtype, *shape_of(rv)) for rv in model.free_RVs} for model in (old, new)]
    if kinds[0] != kinds[1] or old.potentials or new.potentials:
        return None, "the models have different variables"

    def reordered(points: Sequence[Sequence[Any]], source: int) -> list[list[Any]]:
        return [[point[list(kinds[source]).index(name)] for name in kinds[1 - source]] for point in points]

    some = draws[:: max(len(draws) // 20, 1)]
    pairs = zip(inputs_at(old, some), inputs_at(new, reordered(some, 0)), strict=True)
    if not _same_likelihood(old, new) or not all(all(map(np.array_equal, *pair)) for pair in pairs):
        return None, "the models differ in more than their priors"
    if Sampler(old).has_constraints or Sampler(new).has_constraints:
        return None, "a transform constrains one of the priors"
    probes = _probes(new, rng)
    if (np.isfinite(_log_prior(new, probes)) & ~np.isfinite(_log_prior(old, reordered(probes, 1)))).any():
        return None, "the new prior allows values that the old one ruled out"
    log_ratios = _log_prior(new, reordered(draws, 0)) - _log_prior(old, draws)
    if not np.isfinite(log_ratios).any():
        return None, "the new prior rules out every draw"
    weights = weigh(log_ratios)
    tail = "plain weights" if np.isnan(weights.pareto_k) else f"Pareto k {weights.pareto_k:.2f}"
    verdict = f"{tail}, worth {weights.ess:,.0f} of {len(draws):,} draws"
    if weights.pareto_k > MAX_PARETO_K or weights.ess < _LEAST_SHARE * len(draws):
        return None, f"the weights were too uneven ({verdict})"
    return weights.log, verdict


def _same_likelihood(old: pm.Model, new: pm.Model) -> bool:
    def arrays_of(model: pm.Model) -> list[Any]:
        observation = only_planner(model, "swap_priors")
        design = observation.design
        choices, *tables, series = design.planner.tables
        trajectories = [*design.starts, design.group[design.stratum], observation.encoded.rows]
        learned, agent = design.problem.learned, design.agent
        policies = [learned.discount, learned.fixed] if learned else [None, None]
        mind = [*agent.cue_tables, agent.solver, agent.planner, list(agent.columns), design.chronology.memory]
        return [*choices, *tables, *series, *design.dynamics, *policies, *trajectories, *mind]

    return all(map(np.array_equal, arrays_of(old), arrays_of(new)))


def _log_prior(model: pm.Model, points: Sequence[Sequence[Any]]) -> Floats:
    values = {rv: rv.type() for rv in model.free_RVs}
    terms = [*conditional_logp(values).values(), *graph_replace(model.potentials, values, strict=False)]
    total = pt.sum([as_plain(term).sum() for term in terms])
    function = pm.compile(list(values.values()), total, on_unused_input="ignore", **UNCOMPILED)
    with np.errstate(all="ignore"):
        return np.array([function(*point) for point in points])


def _probes(model: pm.Model, rng: np.random.Generator) -> list[list[Any]]:
    """Draw from the prior, and add the extremes that draws seldom reach: sets and numbers of every size."""
    points = [list(values) for values in zip(*pm.draw(model.free_RVs, _PROBES, rng, **UNCOMPILED), strict=True)]
    for place, rv in enumerate(model.free_RVs):
        shape = np.shape(points[0][place])
        if is_binary(rv) and shape:
            extremes = [np.arange(shape[-1]) < size for size in range(shape[-1] + 1)]
        else:
            extremes = [sign * np.array(size) for size in _MAGNITUDES for sign in (1, -1)]
        for extreme in extremes:
            points.append(
                [*points[0][:place], np.broadcast_to(extreme, shape).astype(rv.dtype), *points[0][place + 1 :]]
            )
    return points


def _resampled(idata: xr.DataTree, log_weights: Floats, rng: np.random.Generator) -> xr.DataTree:
    """Return the result under other weights."""
    sizes = [idata["posterior"].sizes[dim] for dim in SAMPLE_DIMS]
    chosen = resampled(log_weights, len(log_weights), rng)
    places = {
        f"old_{dim}": xr.DataArray(indices, dims=SAMPLE_DIMS)
        for dim, indices in zip(SAMPLE_DIMS, np.unravel_index(chosen.reshape(sizes), sizes), strict=True)
    }
    result = xr.DataTree.from_dict(
        {name: group(idata, name) for name in idata.children if name.startswith(("observed_data", "world_"))}
    )
    # The first fit's failures and its search for modes bear on the verdict of these draws too.
    stats = group(idata, "sample_stats")
    if kept := [name for name in (FAILURES, DIVERGING, ASCENTS) if name in stats]:
        result["sample_stats"] = stats[kept]
    result.attrs = {key: value for key, value in idata.attrs.items() if key == "seed"}
    for name in filter(idata.children.__contains__, ("posterior", "log_likelihood")):
        old = group(idata, name)
        moved = old.drop_vars(SAMPLE_DIMS).rename(dict(zip(SAMPLE_DIMS, places, strict=True))).isel(places)
        result[name] = moved.assign_coords({dim: old[dim] for dim in SAMPLE_DIMS})
    return result
