"""Trajectories drawn from the model, with the segmentation that made them."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bihrl.model.agent.parameters import (
    MAX_SWEEPS,
    TOLERANCE,
    Backup,
    Repeats,
    Weights,
    as_group,
    as_one_setting,
    as_settings,
    as_solver,
)
from bihrl.model.agent.perseveration import require_repeatable
from bihrl.model.agent.problem import Options, Tasks, Worlds
from bihrl.model.data.trajectories import Trajectory, encode
from bihrl.model.kernels.rollout import roll_out
from bihrl.model.kernels.tables import ABSENT, ACTION, CUT, DECISION, OPTION, STATE, TRAJECTORY, Rows
from bihrl.model.support.arrays import Ints, starts_of
from bihrl.model.support.failures import NOT_CONVERGED, ConvergenceError
from bihrl.model.support.limits import MAX_ROWS, as_count, require_within

DEFAULT_HORIZON = 1000


class Segment(NamedTuple):
    """One decision of a simulated agent: it covers ``actions[start:stop]``.

    Attributes
    ----------
    start, stop : int
    option : str or None
        The option's name, or None for a primitive action.
    """

    start: int
    stop: int
    option: str | None


@dataclass(frozen=True, init=False, repr=False)
class SimulatedTrajectory(Trajectory):
    """A `Trajectory` whose hidden side is known.

    Attributes
    ----------
    segments : tuple of Segment
        The agent's decisions, in order.
    cut : bool
        True if it was stopped at the horizon, short of a terminal state.
    """

    segments: tuple[Segment, ...]
    cut: bool

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, cut at the horizon>" if self.cut else super().__repr__()


def simulate(
    mdp: Worlds,
    options: Options,
    starts: Iterable[Hashable | Trajectory],
    *,
    beta: ArrayLike,
    theta: Weights = None,
    omega: Weights = None,
    group: ArrayLike | None = None,
    backup: Backup = "boltzmann",
    perseveration: ArrayLike | None = None,
    lapse: ArrayLike | None = None,
    repeats: Repeats = "previous",
    horizon: int | None = None,
    seed: int | np.random.Generator | None = None,
    tolerance: float = TOLERANCE,
    max_sweeps: int = MAX_SWEEPS,
) -> list[SimulatedTrajectory]:
    """Draw one trajectory from each start.

    Parameters
    ----------
    mdp, options
        As in `log_likelihood`.
    starts : sequence of state labels or of Trajectory
        A trajectory lends its first state, id, subject, task, goal and extras; that is how a start names its world.
    beta, theta, omega, group, backup, perseveration, lapse, repeats, tolerance, max_sweeps
        As in `log_likelihood`, with no batch axes.
    horizon : int, optional
        The most steps that a trajectory takes. Without it the limit is 1,000, and reaching that gives a warning.
    seed : int or numpy.random.Generator, optional

    Returns
    -------
    list of SimulatedTrajectory
        In the order of `starts`.
    """
    tasks, solver = Tasks(mdp, options), as_solver(backup, tolerance, max_sweeps, repeats, perseveration)
    if isinstance(starts, str) or not isinstance(starts, Iterable):
        raise ValueError(f"starts must be a sequence, with a state for each trajectory; try [{starts!r}]")
    twins = [
        Trajectory(start.states[:1], **start._names())
        if isinstance(start, Trajectory)
        else Trajectory([start], id=number)
        for number, start in enumerate(starts)
    ]
    encoded, groups = encode(tasks, twins), as_group(group, len(twins))
    require_repeatable(tasks, encoded, twins, solver)
    settings = as_settings(tasks, solver, theta, omega, beta, perseveration, lapse, None if group is None else groups)
    horizons = same_horizon(DEFAULT_HORIZON if horizon is None else horizon, len(twins))
    jobs = tasks.jobs(encoded.task, groups, encoded.first_state, encoded.subject)
    setting, rng = as_one_setting(settings, "simulate"), np.random.default_rng(seed)
    rows, converged = roll_out(tasks.world, jobs, horizons, setting, solver, rng)
    if not converged:
        raise ConvergenceError(NOT_CONVERGED)
    drawn = decode(tasks, twins, rows)
    if horizon is None and (n_cut := sum(trajectory.cut for trajectory in drawn)):
        warnings.warn(
            f"{n_cut} of {len(drawn)} trajectories reached no terminal state, and were cut at the horizon of "
            f"{DEFAULT_HORIZON} steps; pass horizon= to choose another",
            stacklevel=2,
        )
    return drawn


def same_horizon(horizon: int, n_trajectories: int) -> Ints:
    """Check a horizon, and repeat it for each trajectory."""
    n_rows = (as_count(horizon, "horizon", least=0) + 1) * n_trajectories
    require_within(n_rows, MAX_ROWS, "possible steps", "lower the horizon, or draw fewer trajectories at a time")
    return np.full(n_trajectories, horizon, np.int64)


def decode(
    tasks: Tasks, twins: Sequence[Trajectory], rows: Rows, *, with_goals: bool = True
) -> list[SimulatedTrajectory]:
    """Give simulated rows their labels, and each trajectory the names of its twin."""
    rows = rows[rows[:, TRAJECTORY] != ABSENT]
    rows = rows[np.argsort(rows[:, TRAJECTORY], stable=True)]
    bounds = starts_of(np.bincount(rows[:, TRAJECTORY], minlength=len(twins)))
    drawn = []
    for twin, (start, stop) in zip(twins, pairwise(bounds), strict=True):
        mdp, own = tasks.mdps[tasks.number_of(twin.task, twin.goal if with_goals else None)], rows[start:stop].tolist()
        states, actions = [mdp.states[row[STATE]] for row in own], [mdp.actions[row[ACTION]] for row in own[:-1]]
        decisions = [step for step, row in enumerate(own) if row[DECISION] == 1]
        segments = tuple(
            Segment(first, end, None if own[first][OPTION] == ABSENT else tasks.option_names[own[first][OPTION]])
            for first, end in pairwise([*decisions, len(actions)])
        )
        trajectory = SimulatedTrajectory(states, actions, **twin._names())
        vars(trajectory).update(segments=segments, cut=own[-1][CUT] == 1)
        drawn.append(trajectory)
    return drawn
