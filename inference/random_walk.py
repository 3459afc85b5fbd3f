"""The Metropolis steps for everything that is not a set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state

from bihrl.inference.density import FAILURES, Density, Point
from bihrl.model.failures import failures_so_far
from bihrl.model.kernels.tables import Floats

SWEEPS_PER_DRAW = 2
TUNING_DRAWS = 300
_BEST_ACCEPTANCE, _BEST_STEP = 0.44, 2.4  # for a walk on one standard normal variable (Gelman, Roberts & Gilks 1996)
_SHRINKAGE = 5  # draws' worth of belief that the variables are uncorrelated


@dataclass_state
class _State(StepMethodState):
    tune: bool
    directions: Floats
    log_step: Floats
    window: list[Floats]


class RandomWalk(BlockedStep):
    """Random-walk Metropolis on all real variables, along one direction at a time.

    Tuning scales each direction's step, and turns the directions to the posterior's own, so that correlated rewards mix
    as well as independent ones. It evaluates the model once a proposal, where ``pm.Metropolis`` does so twice.
    """

    name = "random_walk"
    default_tune_steps = TUNING_DRAWS
    stats_dtypes_shapes: dict[str, Any] = {"accepted": (np.float64, []), FAILURES: (np.int64, [])}  # noqa: RUF012
    _state_class = _State

    def __init__(self, vars: Sequence[Any], *, density: Density, point: Point, model: pm.Model) -> None:
        self.vars, self.density = [model.rvs_to_values[rv] for rv in vars], density
        self.var_names = [str(var.name) for var in self.vars]
        self._bounds = np.cumsum([0, *(point[name].size for name in self.var_names)])
        self.setup_chain(None, 0, 0)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Forget the last chain, which this process may also have run."""
        super().setup_chain(rng, tune, draws)
        self.density.start_chain()
        self.tune, self.window = True, list[Floats]()
        self.directions, self.log_step = np.eye(self._bounds[-1]), np.zeros(self._bounds[-1])
        self._window_length, self._windows_left = max(tune // 4, 20), 3

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        """Make one draw from `point`."""
        point, outcomes = self.density.own_copy(point), []
        position, logp = np.concatenate([point[name].ravel() for name in self.var_names]), self.density(point)
        for axis in np.tile(np.arange(len(position)), SWEEPS_PER_DRAW):
            proposal = position + self.rng.normal(0, np.exp(self.log_step[axis])) * self.directions[:, axis]
            proposed = self.density(self._placed(proposal, point))
            outcomes.append(proposed + self.rng.standard_exponential() > logp)
            if outcomes[-1]:
                position, logp = proposal, proposed
            if self.tune:
                self.log_step[axis] += (outcomes[-1] - _BEST_ACCEPTANCE) / np.sqrt(1 + len(self.window))
        if self.tune:
            self._learn_from(position)
        return self._placed(position, point), [{"accepted": np.mean(outcomes)} | self.density.failures()]

    def _placed(self, position: Floats, point: Point) -> Point:
        for name, values in zip(self.var_names, np.split(position, self._bounds[1:-1]), strict=True):
            point[name].flat = values
        return point

    def _learn_from(self, position: Floats) -> None:
        self.window.append(position)
        if len(self.window) < self._window_length or not self._windows_left:
            return
        recent = self.window[len(self.window) // 3 :]  # the chain may still have been arriving
        covariance = np.atleast_2d(np.cov(recent, rowvar=False))
        if np.diag(covariance).all():
            weight = (prior_draws := _SHRINKAGE + len(position)) / (prior_draws + len(recent))
            self.directions = np.linalg.cholesky((1 - weight) * covariance + weight * np.diag(np.diag(covariance)))
            self.log_step = np.full(len(position), np.log(_BEST_STEP))
        self.window, self._windows_left = [], self._windows_left - 1


class IntegerWalk(pm.Metropolis):
    """PyMC's Metropolis step for other discrete variables, which here also records the likelihood's failures."""

    default_tune_steps = TUNING_DRAWS
    stats_dtypes_shapes = pm.Metropolis.stats_dtypes_shapes | {FAILURES: (np.int64, [])}

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Count failures from here."""
        super().setup_chain(rng, tune, draws)
        self._failures_before = failures_so_far()

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        """Make one draw from `point`."""
        for _ in range(SWEEPS_PER_DRAW):
            point, (stats,) = super().step(point)
        return point, [stats | {FAILURES: failures_so_far() - self._failures_before}]
