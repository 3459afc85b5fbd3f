"""Trajectories drawn from the model, with the segmentation that made them."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bihrl.model.agents.design import Design
from bihrl.model.agents.draws import draw_rows
from bihrl.model.agents.habits import as_repeats
from bihrl.model.agents.problem import Options, Problem
from bihrl.model.agents.settings import Backup, Repeats, as_group, as_one_setting, as_settings, as_solver
from bihrl.model.data.trajectories import Trajectory, decode, encode
from bihrl.model.io.weights import Weights
from bihrl.model.kernels.rows import ABSENT, CUT, DECISION, OPTION, Rows
from bihrl.model.runtime.limits import MAX_ROWS, as_count, require_within
from bihrl.model.solvers.planner import MAX_SWEEPS, TOLERANCE
from bihrl.model.support.arrays import Ints
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.tasks import Worlds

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
    backtracking: ArrayLike | None = None,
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
    beta, theta, omega, group, backup, perseveration, lapse, backtracking, repeats, tolerance, max_sweeps
        As in `log_likelihood`, with no batch axes.
    horizon : int, optional
        The most steps that a trajectory takes. Without it the limit is 1,000, and reaching that gives a warning.
    seed : int or numpy.random.Generator, optional

    Returns
    -------
    list of SimulatedTrajectory
        In the order of `starts`.
    """
    parameters = {
        "theta": theta,
        "omega": omega,
        "beta": beta,
        "perseveration": perseveration,
        "lapse": lapse,
        "backtracking": backtracking,
    }
    problem = Problem(mdp, options)
    solver = as_solver(backup, tolerance, max_sweeps)
    if isinstance(starts, str) or not isinstance(starts, Iterable):
        raise InputError(f"starts must be a sequence, with a state for each trajectory; try [{starts!r}]")
    beginnings = [
        start.beginning() if isinstance(start, Trajectory) else Trajectory([start], id=number)
        for number, start in enumerate(starts)
    ]
    encoded = encode(problem, beginnings)
    groups = as_group(group, len(beginnings))
    memory = as_repeats(repeats, parameters, problem, encoded, beginnings)
    settings = as_one_setting(as_settings(problem, solver, parameters, groups), "simulate")
    horizons = same_horizon(DEFAULT_HORIZON if horizon is None else horizon, len(beginnings))
    design = Design(problem, solver, encoded.starts, groups, memory)
    drawn = as_simulated(problem, beginnings, draw_rows(design, horizons, settings, np.random.default_rng(seed)))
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


def as_simulated(problem: Problem, originals: Sequence[Trajectory], rows: Rows) -> list[SimulatedTrajectory]:
    """Give simulated rows their labels, and each trajectory the names of the one whose start it took."""
    drawn = []
    for original, (states, actions, table) in zip(originals, decode(problem, originals, rows), strict=True):
        decisions = np.flatnonzero(table[:, DECISION] == 1).tolist()
        options = table[:, OPTION].tolist()
        segments = tuple(
            Segment(start, stop, None if options[start] == ABSENT else problem.option_names[options[start]])
            for start, stop in pairwise([*decisions, len(states) - 1])
        )
        trajectory = SimulatedTrajectory(states, actions, **original.names())
        vars(trajectory).update(segments=segments, cut=bool(table[-1, CUT] == 1))
        drawn.append(trajectory)
    return drawn
