"""Trajectories drawn from the model, with the segmentation that made them."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bihrl.model.agents.acting.draws import draw_rows
from bihrl.model.agents.agent import Agent
from bihrl.model.agents.compiled import Backup, Repeats, as_group, as_one_setting
from bihrl.model.agents.design import design_for
from bihrl.model.agents.problem import Options, Problem
from bihrl.model.data.trajectories import Trajectory, decode
from bihrl.model.io.weights import Weights
from bihrl.model.kernels.rows import ABSENT, CUT, DECISION, OPTION, Rows
from bihrl.model.runtime.limits import MAX_ROWS, as_count, require_within
from bihrl.model.solvers.fixed_point import MAX_SWEEPS, TOLERANCE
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

    def __init__(self, *steps: Any, segments: Iterable[Segment] = (), cut: bool = False, **names: Any) -> None:
        super().__init__(*steps, **names)
        vars(self).update(segments=tuple(segments), cut=cut)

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
    agent: Agent | None = None,
    group: ArrayLike | None = None,
    backup: Backup = "boltzmann",
    repeats: Repeats = "previous",
    history: Iterable[Trajectory] = (),
    horizon: int | None = None,
    seed: int | np.random.Generator | None = None,
    tolerance: float = TOLERANCE,
    max_sweeps: int = MAX_SWEEPS,
    **parameters: Any,
) -> list[SimulatedTrajectory]:
    """Draw one trajectory from each start.

    Parameters
    ----------
    mdp, options
        As in `log_likelihood`.
    starts : sequence of state labels or of Trajectory
        A trajectory lends its first state, id, subject, task, goal and extras; that is how a start names its world.
    beta, theta, omega, agent, group, backup, repeats, history, tolerance, max_sweeps, **parameters
        As in `log_likelihood`, with no batch axes. An agent who remembers takes the starts in order.
    horizon : int, optional
        The most steps that a trajectory takes. Without it the limit is 1,000, and reaching that gives a warning.
    seed : int or numpy.random.Generator, optional

    Returns
    -------
    list of SimulatedTrajectory
        In the order of `starts`.
    """
    parameters |= {"theta": theta, "omega": omega, "beta": beta}
    keywords = {"backup": backup, "repeats": repeats, "tolerance": tolerance, "max_sweeps": max_sweeps}
    if isinstance(starts, str) or not isinstance(starts, Iterable):
        raise InputError(f"starts must be a sequence, with a state for each trajectory; try [{starts!r}]")
    beginnings = [
        start.beginning() if isinstance(start, Trajectory) else Trajectory([start], id=number)
        for number, start in enumerate(starts)
    ]
    design, _ = design_for(mdp, options, beginnings, parameters, agent=agent, group=group, history=history, **keywords)
    settings = as_one_setting(design.agent.settings(parameters, as_group(group, len(beginnings))), "simulate")
    horizons = same_horizon(DEFAULT_HORIZON if horizon is None else horizon, len(beginnings))
    drawn = as_simulated(design.problem, beginnings, draw_rows(design, horizons, settings, np.random.default_rng(seed)))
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
        cut = bool(table[-1, CUT] == 1)
        drawn.append(SimulatedTrajectory(states, actions, segments=segments, cut=cut, **original.names()))
    return drawn
