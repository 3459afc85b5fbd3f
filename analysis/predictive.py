"""Whether a model's own behaviour looks like the data."""

from itertools import islice

import numpy as np
import pymc as pm
import xarray as xr
from scipy import sparse

from bihrl.analysis.draws import pooled, settings_at
from bihrl.inference.refits import Refitter, as_recorded
from bihrl.model.agent.draws import draw_rows
from bihrl.model.data.trajectories import steps_in
from bihrl.model.distributions.observations import Observation, only_planner
from bihrl.model.kernels.rows import ABSENT, ACTION, STATE, TRAJECTORY, Rows
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.limits import MAX_TABLE_ENTRIES, as_count, require_within

STATISTICS = ("mean length", "sd of length", "mean return", "state visits")
LEAST_P = 0.01


def predictive_check(
    idata: xr.DataTree | None,
    model: pm.Model,
    *,
    draws: int = 400,
    seed: int | None = None,
) -> xr.Dataset:
    """Simulate the observed trajectories again under each of many draws, and compare them with the real ones.

    The statistics are the mean and the sd of the number of steps, the mean undiscounted return under the draw's θ, and
    the Hellinger distance of the shares of visits to states from those of all the simulations.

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
        as extreme, which is two-sided but for the distance; and ``passed``, where p is at least 0.01. ``visits``,
        ``visits_q5`` and ``visits_q95`` (state,) are the observed counts and the simulated range.
    """
    observation = only_planner(model, "predictive_check")
    rng = np.random.default_rng(seed)
    as_count(draws, "draws", least=round(2 / LEAST_P))
    if idata is None:
        refitter = Refitter(model, "predictive_check")
        drawn = np.array([refitter.sampler.graph(point)[1] for point in islice(refitter.prior_points(rng), draws)])
    else:
        drawn = settings_at(model, pooled(idata, model, most=draws))
    tally = _Tally(observation, drawn.shape[1])
    real = observation.encoded.rows
    require_within(draws * len(tally.states), MAX_TABLE_ENTRIES, "pairs of a draw and a state")
    observed, simulated = np.zeros((2, draws, len(STATISTICS)))
    visits = np.zeros((draws, len(tally.states)))
    real_lengths, real_totals, real_visits = tally.of(real)
    for at, settings in enumerate(drawn):
        rows = draw_rows(observation.design, observation.process.horizons, settings, rng)
        lengths, totals, visits[at] = tally.of(as_recorded(rows, real))
        weights = np.column_stack([np.ones(len(settings)), settings[:, : totals.shape[1] - 1]])
        observed[at, :-1] = _length_and_return(real_lengths, real_totals, weights)
        simulated[at, :-1] = _length_and_return(lengths, totals, weights)

    # The real data join the pool, so that they are exchangeable with the simulations if the model is right.
    pool = np.vstack([real_visits, visits])
    roots = np.sqrt(pool / pool.sum(axis=1, keepdims=True))
    distance = np.linalg.norm(roots - np.sqrt((roots**2).mean(axis=0)), axis=1) / np.sqrt(2)
    observed[:, -1] = distance[0]
    simulated[:, -1] = distance[1:]
    above, below = ((sign * (simulated - observed) >= -1e-9).mean(axis=0) for sign in (1, -1))
    p = np.append(np.minimum(2 * np.minimum(above, below), 1)[:-1], above[-1])
    low, high = np.quantile(visits, [0.05, 0.95], axis=0)
    return xr.Dataset(
        {
            "observed": (("draw", "statistic"), observed),
            "simulated": (("draw", "statistic"), simulated),
            "p": ("statistic", p),
            "passed": ("statistic", p >= LEAST_P),
            "visits": ("state", real_visits),
            "visits_q5": ("state", low),
            "visits_q95": ("state", high),
        },
        {"statistic": list(STATISTICS), "state": tally.states},
        {"stage": "prior" if idata is None else "posterior"},
    )


def _length_and_return(lengths: Ints, totals: Floats, weights: Floats) -> tuple[float, float, float]:
    """Return the mean length, the sd of the lengths, and the mean return."""
    return lengths.mean(), lengths.std(), (totals * weights).sum() / len(lengths)


class _Tally:
    """Counts what trajectories did. A step with no recorded action earns the mean of the actions that fit it."""

    def __init__(self, observation: Observation, n_groups: int) -> None:
        design = observation.design
        tables = design.planner.tables
        dynamics = design.dynamics
        choices = tables.choices
        n_pairs = tables.pair_start[-1]
        task = tables.tasks[design.starts.task]
        self.states = list(map(str, dict.fromkeys(state for base in design.problem.bases for state in base.states)))
        self._design = design
        self._n_groups = n_groups
        self._n_states = len(tables.block)
        self._n_actions = choices.label[:n_pairs].max(initial=0) + 1
        self._state_key = dynamics.state_key
        self._group = design.group[design.cohort] % n_groups
        self._state_offset = task["state_start"]
        self._goal = task["goal"]
        self._goal_reward = task["goal_value"] * task["discount"]

        pair = np.repeat(np.arange(n_pairs), np.diff(dynamics.successor_start))
        state = np.repeat(np.arange(self._n_states), np.diff(tables.pair_start))[pair]
        actions = choices.label[pair], np.full(len(pair), ABSENT)
        keys = np.concatenate([self._key(state, action, dynamics.successor_place) for action in actions])
        self._keys, kind, counts = np.unique(keys, return_inverse=True, return_counts=True)
        n_rows = len(choices.base_reward)
        fitting = sparse.csr_array((1 / counts[kind], (kind, np.tile(pair, 2))), (len(self._keys), n_pairs))
        features = (choices.feature_value, choices.feature_index, choices.feature_start)
        earned = [choices.base_reward[:, None], sparse.csr_array(features, (n_rows, tables.n_features))]
        outcomes = (dynamics.successor_probability, dynamics.successor_place, dynamics.successor_start)
        self._earnings = fitting @ sparse.hstack(earned, "csr")[:n_pairs]
        self._arrivals = fitting @ sparse.csr_array(outcomes, (n_pairs, self._n_states))

    def of(self, rows: Rows) -> tuple[Ints, Floats, Ints]:
        """Return the lengths, each group's total base reward and features, and the visits to each state's label."""
        steps = steps_in(rows)
        trajectory = rows[steps, TRAJECTORY]
        group = self._group[trajectory]
        state = self._design.read_steps(rows).state[:-1] + self._state_offset[rows[:, TRAJECTORY]]
        kind = self._keys.searchsorted(self._key(state[steps], rows[steps, ACTION], rows[steps + 1, STATE]))
        counts = sparse.csr_array((np.ones(len(steps)), (group, kind)), (self._n_groups, len(self._keys)))
        totals = (counts @ self._earnings).toarray()
        has_goal = self._goal[trajectory] != ABSENT
        if has_goal.any():
            heading = trajectory[has_goal]
            from_goal = self._arrivals[kind[has_goal], self._goal[heading]] * self._goal_reward[heading]
            totals[:, 0] += np.bincount(group[has_goal], from_goal, self._n_groups)
        lengths = np.bincount(trajectory, minlength=len(self._group))
        return lengths, totals, np.bincount(self._state_key[state], minlength=len(self.states))

    def _key(self, state: Ints, action: Ints, successor: Ints) -> Ints:
        return (state * (self._n_actions + 1) + action + 1) * self._n_states + successor
