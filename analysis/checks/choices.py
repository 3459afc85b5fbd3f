"""The first step from each start towards each goal: what a fit predicts, against what was chosen."""

from collections import Counter, defaultdict
from collections.abc import Hashable

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bihrl.analysis.checks.held_out import draws_by_label
from bihrl.analysis.diagnostics.fits import warn_unless_converged
from bihrl.inference.results.draws import settings_at
from bihrl.model.agents.acting.draws import draw_rows
from bihrl.model.agents.design import Design
from bihrl.model.distributions.observations import Observation, only_planner
from bihrl.model.kernels.rows import ABSENT, ACTION, STATE, TRAJECTORY, Rows, Starts
from bihrl.model.runtime.limits import as_count
from bihrl.model.support.arrays import Floats, Ints

CHOICES, HELD_OUT_CHOICES = "choices", "held_out_choices"
_DRAWS = 200
_LEAST_TRIPS = 5  # with fewer, a share says next to nothing
_MOST_PAIRS = 200
_LABELS = ["task", "start", "goal", "first_step"]

type _Endpoints = tuple[Hashable, Hashable, Hashable]  # task, start and goal


def predict_choices(
    idata: xr.DataTree, model: pm.Model | None = None, *, draws: int = _DRAWS, seed: int | None = None
) -> xr.Dataset:
    """Return how often each first step was chosen, by start and goal, and how often a fit predicts it.

    It covers the 200 commonest pairs of a start and a goal among those with at least 5 trajectories. A step is an
    action where those are recorded, and otherwise the next state.

    Parameters
    ----------
    idata : xarray.DataTree
    model : pymc.Model, optional
        The one that was fitted or, as in `score_held_out`, the same model of other trajectories. The default is the
        current one.
    draws : int
        How many times to simulate the first steps, under evenly spaced draws.
    seed : int, optional

    Returns
    -------
    xarray.Dataset, dims (choice,)
        ``task``, ``start``, ``goal`` and ``first_step`` name a choice, and ``trips`` counts the trajectories that
        faced it. ``observed`` is the share that took that step. ``predicted`` is that share's mean over the
        simulations, and ``q5`` and ``q95`` bound its 90% predictive interval.
    """
    warn_unless_converged(idata, "the fit")
    return choices_of(idata, pm.modelcontext(model), np.random.default_rng(seed), as_count(draws, "draws", least=1))


def choices_of(idata: xr.DataTree, model: pm.Model, rng: np.random.Generator, draws: int = _DRAWS) -> xr.Dataset:
    """See `predict_choices`, which also warns of a fit that did not converge."""
    observation = only_planner(model, "predict_choices")
    records = []
    if pairs := _common_pairs(observation):
        real = _first_steps(observation.encoded.rows)
        counted = np.concatenate(list(pairs.values()))
        every_draw = draws_by_label(idata, model, rng)
        drawn = settings_at(model, [every_draw[at] for at in np.arange(draws) * len(every_draw) // draws])
        simulated = _simulate_first_steps(observation, counted, drawn, rng)
        for pair, members in pairs.items():
            mdp = observation.problem.mdps[observation.encoded.task[members[0]]]
            has_actions = (real[members, 0] != ABSENT).all()
            column, labels = (0, mdp.actions) if has_actions else (1, mdp.states)
            records += _shares(pair, labels, real[members, column], simulated[:, members, column])
    table = pd.DataFrame(records, columns=[*_LABELS, "trips", "observed", "predicted", "q5", "q95"])
    return xr.Dataset({name: ("choice", column.to_list()) for name, column in table.items()}).set_coords(_LABELS)


def _common_pairs(observation: Observation) -> dict[_Endpoints, list[int]]:
    """Return the trajectories of each, the commonest first."""
    members = defaultdict[_Endpoints, list[int]](list)
    for number, trajectory in enumerate(observation.trajectories):
        if len(trajectory.states) > 1:
            members[trajectory.task, trajectory.states[0], trajectory.goal].append(number)
    commonest = Counter({pair: len(some) for pair, some in members.items()}).most_common(_MOST_PAIRS)
    return {pair: members[pair] for pair, n_trips in commonest if n_trips >= _LEAST_TRIPS}


def _first_steps(rows: Rows) -> Rows:
    """Return each trajectory's first action and second state, [trajectory, 2]. The latter needs it to have one."""
    first = np.unique(rows[:, TRAJECTORY], return_index=True)[1]
    return np.column_stack([rows[first, ACTION], rows[:, STATE].take(first + 1, mode="clip")])


def _simulate_first_steps(observation: Observation, counted: Ints, drawn: Floats, rng: np.random.Generator) -> Rows:
    """Return [draw, trajectory, 2], filled in for the `counted` trajectories. Only their goals are planned for."""
    design = observation.design
    found = np.full((len(drawn), len(observation.trajectories), 2), ABSENT, np.int32)
    if design.agent.has_long_memory:  # a first step then depends on all that the subject did before
        counted = np.arange(len(observation.trajectories))
        horizons = observation.process.horizons
    else:
        starts = Starts._make(column[counted] for column in design.starts)
        group = design.group[design.stratum[counted]]
        design = Design(design.agent, starts, group)
        horizons = np.ones(len(counted), np.int64)
    for number, settings in enumerate(drawn):
        found[number, counted] = _first_steps(draw_rows(design, horizons, settings, rng))
    return found


def _shares(pair: _Endpoints, labels: tuple[Hashable, ...], real: Rows, simulated: Rows) -> list[tuple[object, ...]]:
    """Return a record for each step that was seen or simulated, or none if there was only ever the one."""
    steps = np.union1d(real, simulated)
    records = []
    for step in steps if len(steps) > 1 else ():
        names = ["" if label is None else str(label) for label in (*pair, labels[step])]
        shares = (simulated == step).mean(axis=1)
        interval = np.quantile(shares, [0.05, 0.95], method="inverted_cdf")
        records.append((*names, len(real), (real == step).mean(), shares.mean(), *interval))
    return records
