"""Whether the observed counts scatter more than the model allows, and by how much."""

from itertools import chain
from typing import Any

import numpy as np

from bihrl.model.agents.acting.draws import draw_planned, plans_of
from bihrl.model.data.trajectories import steps_in
from bihrl.model.distributions.observations import Observation
from bihrl.model.kernels.rows import STATE, TRAJECTORY, Rows
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.support.arrays import Floats, Ints

INTERVAL = (0.05, 0.95)
_DRAWS, _RUNS = 20, 5  # for each draw
_LEAST_EXPECTED = 5  # steps along a link, for it to be judged
_LEAST_LINKS = 5
_SCATTERS = np.geomspace(0.02, 1.6, 45)  # past the last, the upper end of an interval would fall again


def excess_scatter(observation: Observation, drawn: Floats, rng: np.random.Generator) -> tuple[float, float]:
    """Return the sd of a log-normal factor on each link's flow, and the coverage of the observed counts without it.

    The sd is 0 unless the data's Pearson statistic passes that of every simulation under the `drawn` settings. Then it
    is the least with which 90% intervals cover 90% of the counts, or NaN if there is none.
    """
    pieces = list(zip(drawn[np.arange(_DRAWS) * len(drawn) // _DRAWS], rng.spawn(_DRAWS), strict=True))
    tallies = [_tally(observation, observation.encoded.rows), *chain(*run_pieces(_simulated, observation, pieces))]
    links = np.unique(np.concatenate([some for some, _ in tallies]))
    counts = np.array([np.bincount(links.searchsorted(some), times, len(links)) for some, times in tallies])
    counts = counts[:, (counts.mean(axis=0) >= _LEAST_EXPECTED) & (counts.std(axis=0) > 0)]
    if counts.shape[1] < _LEAST_LINKS:
        return 0.0, np.nan
    pearson = ((counts - counts.mean(axis=0)) ** 2 / counts.var(axis=0)).sum(axis=1)
    noise = rng.standard_normal(counts[1:].shape)

    def coverage(scatter: float) -> float:
        low, high = np.quantile(np.round(counts[1:] * factor(scatter, noise)), INTERVAL, axis=0)
        return float(np.mean((low <= counts[0]) & (counts[0] <= high)))

    if pearson[0] <= pearson[1:].max():
        return 0.0, coverage(0)
    enough = (float(scatter) for scatter in [0, *_SCATTERS] if coverage(scatter) >= np.ptp(INTERVAL))
    return next(enough, np.nan), coverage(0)


def factor(scatter: float, noise: Floats) -> Floats:
    """Turn standard normal noise into log-normal factors whose mean is 1."""
    return np.exp(scatter * noise - scatter**2 / 2)


def _simulated(observation: Observation, piece: Any) -> list[tuple[Ints, Ints]]:
    design, horizons = observation.design, observation.process.horizons
    plans = list(plans_of(design, piece[0], in_turn=True))
    return [_tally(observation, draw_planned(design, plans, horizons, *piece)) for _ in range(_RUNS)]


def _tally(observation: Observation, rows: Rows) -> tuple[Ints, Ints]:
    """Return the distinct steps from state to state, by the states' keys, and how often each was taken."""
    design = observation.design
    offset = design.planner.tables.tasks["state_start"][design.starts.task[rows[:, TRAJECTORY]]]
    key, steps = design.dynamics.state_key[offset + rows[:, STATE]], steps_in(rows)
    return np.unique(key[steps] * len(design.problem.state_labels) + key[steps + 1], return_counts=True)
