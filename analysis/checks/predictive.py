"""Whether a model's own behaviour looks like the data."""

from collections import defaultdict
from itertools import chain, islice
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bihrl.analysis.checks.repertoires import TOGETHER, covariation_of_skills
from bihrl.analysis.checks.tallies import Routes, Tally
from bihrl.analysis.diagnostics.fits import require_fit_of
from bihrl.inference.fitting.refits import Refitter, as_recorded
from bihrl.inference.results.draws import pooled, settings_at
from bihrl.model.agents.acting.draws import draw_rows
from bihrl.model.distributions.observations import only_planner
from bihrl.model.runtime.limits import MAX_TABLE_ENTRIES, as_count, require_within
from bihrl.model.support.arrays import Floats, Ints

_VISITS, _FIRST_CHOICES = "state visits", "first choices"
LEAST_P = 0.01


def predictive_check(
    idata: xr.DataTree | None,
    model: pm.Model,
    *,
    draws: int = 400,
    seed: int | None = None,
) -> xr.Dataset:
    """Simulate the observed trajectories again under each of many draws, and compare them with the real ones.

    The statistics are the mean and the sd of the number of steps, the mean undiscounted return under the draw's θ,
    the share of steps that turn back, the share of trajectories that are shortest paths, and, with subjects, how much
    their visits differ. Two more are Hellinger distances from the mean of all simulations: of the shares of visits to
    states, and of first steps by start and goal. Where each subject has a ω, a posterior check also asks whether
    skills go together more than the prior allows, which calls for kinds of people.

    Parameters
    ----------
    idata : xarray.DataTree or None
        A fit of `model`, for a posterior check. With None, the check is of the prior, less any points that a chain
        would reject, such as a negative β.
    model : pymc.Model
    draws : int
    seed : int, optional

    Returns
    -------
    xarray.Dataset
        ``observed`` and ``simulated`` (draw, statistic); ``p`` (statistic,), the share of simulations that are at least
        as extreme, which is two-sided but for those three; and ``passed``, where p is at least 0.01. ``visits``,
        ``visits_q5`` and ``visits_q95`` (state,) are the observed counts and the simulated range.
    """
    observation = only_planner(model, "predictive_check")
    rng = np.random.default_rng(seed)
    as_count(draws, "draws", least=round(2 / LEAST_P))
    if idata is None:
        refitter = Refitter(model, "predictive_check")
        points = islice(refitter.prior_points(rng), draws)
        drawn = np.array([refitter.sampler.graph(point)[1].settings for point in points])
    else:
        require_fit_of(idata, model)
        drawn = settings_at(model, pooled(idata, model, most=draws))
    tally = Tally(observation, drawn.shape[1])
    routes = Routes(observation)
    require_within(draws * len(tally.states), MAX_TABLE_ENTRIES, "pairs of a draw and a state")

    # The real data come first. They join the pools, so that they are exchangeable with simulations of a right model.
    real = observation.encoded.rows
    horizons = observation.process.horizons
    simulations = (as_recorded(draw_rows(observation.design, horizons, settings, rng), real) for settings in drawn)
    found = defaultdict[str, Any](list)
    for rows in chain([real], simulations):
        lengths, totals, visits = tally.of(rows)
        found["mean length"].append(lengths.mean())
        found["sd of length"].append(lengths.std())
        found["mean return"].append(totals / len(lengths))
        found[_VISITS].append(visits)
        found["turning back"].append(routes.turning_back(rows))
        found["shortest paths"].append(routes.shortest_paths(rows))
        found[_FIRST_CHOICES].append(routes.first_choices(rows))
        if routes.has_subjects:
            found["spread between subjects"].append(routes.spread_between_subjects(rows))

    visits = np.array(found[_VISITS])
    totals = np.array(found["mean return"])
    weights = np.concatenate([np.ones((*drawn.shape[:2], 1)), drawn[..., : totals.shape[-1] - 1]], axis=-1)
    values = found | {_VISITS: _distances(visits), _FIRST_CHOICES: _distances(_counted(found[_FIRST_CHOICES]))}
    pairs = {name: (np.full(draws, column[0]), column[1:]) for name, column in values.items() if name != "mean return"}
    pairs["mean return"] = (totals[0] * weights).sum(axis=(1, 2)), (totals[1:] * weights).sum(axis=(1, 2))
    names = list(found)
    if idata is not None and (together := covariation_of_skills(idata, model, draws, rng)):
        pairs[TOGETHER] = together
        names.append(TOGETHER)
    observed, simulated = np.transpose([pairs[name] for name in names], (1, 2, 0))
    above, below = ((sign * (simulated - observed) >= -1e-9).mean(axis=0) for sign in (1, -1))
    is_one_sided = np.isin(names, [_VISITS, _FIRST_CHOICES, TOGETHER])
    p = np.where(is_one_sided, above, np.minimum(2 * np.minimum(above, below), 1))
    low, high = np.quantile(visits[1:], [0.05, 0.95], axis=0)
    return xr.Dataset(
        {
            "observed": (("draw", "statistic"), observed),
            "simulated": (("draw", "statistic"), simulated),
            "p": ("statistic", p),
            "passed": ("statistic", p >= LEAST_P),
            "visits": ("state", visits[0].astype(np.int64)),
            "visits_q5": ("state", low),
            "visits_q95": ("state", high),
        },
        {"statistic": names, "state": tally.states},
        {"stage": "prior" if idata is None else "posterior"},
    )


def _counted(kinds: list[Ints]) -> Ints:
    """Count the kinds in each of several lists, as [list, kind]."""
    known = np.unique(np.concatenate(kinds))
    return np.array([np.bincount(known.searchsorted(some), minlength=len(known)) for some in kinds])


def _distances(counts: np.ndarray) -> Floats:
    """Return the Hellinger distance of each row's shares from the mean of all."""
    roots = np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    return np.linalg.norm(roots - np.sqrt((roots**2).mean(axis=0)), axis=1) / np.sqrt(2)
