"""Hamiltonian Monte Carlo for a posterior that is nearly standard normal in some coordinates, however many.

The normal part of the dynamics is a rotation, which is taken exactly, and gradients only correct for the rest: split
HMC (Shahbaba, Lan, Johnson & Neal 2014), in the order rotate, kick, rotate (Casas, Sanz-Serna & Shaw 2022). A quarter
turn gives a nearly independent draw.
"""

import math
from functools import partial
from typing import Protocol

import numpy as np

from bihrl.inference.mcmc.steps.step import Info, Tuning
from bihrl.inference.objective.curvature import Objective
from bihrl.inference.objective.density import Density, Point
from bihrl.inference.objective.gradient import CompiledPullback, ModelObjective
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.arrays import Floats

_ANGLES = 0.45 * math.pi, 0.7 * math.pi  # of a whole path; past a quarter turn, to make up for rejections
FIRST_STEP = 0.4
_STEPS = 0.1, math.pi / 2
_ACCEPTANCE = 0.8
_REFINEMENTS = 1, 1, 1, 1, 2, 4  # each path divides the step by one of these; short steps get out of steep places


class ChangeOfCoordinates(Protocol):
    """`Standardised`, or a part of it."""

    def position(self, z: Floats) -> tuple[Floats, float]:
        """Return a position, and the log Jacobian there."""

    def coordinates(self, position: Floats) -> Floats:
        """Undo `position`."""

    def evaluate(self, objective: Objective, z: Floats) -> tuple[float, Floats]:
        """Return a log density in these coordinates, and its gradient."""


class SplitHamiltonian:
    """Moves on all the standardised coordinates at once. The proposal is the longest step, as an angle."""

    def __init__(self, pullback: CompiledPullback, standardised: ChangeOfCoordinates) -> None:
        self._pullback = pullback
        self._standardised = standardised

    def init(self, point: Point) -> float:
        """Return the step before any tuning."""
        return FIRST_STEP

    def step(self, rng: np.random.Generator, density: Density, point: Point, longest: float) -> tuple[Point, Info]:
        """Follow one path, and put its end to the Metropolis–Hastings test."""
        objective = ModelObjective(density, self._pullback, point)
        z = self._standardised.coordinates(objective.position)
        phase = z + 1j * rng.normal(size=len(z))  # the momentum is the imaginary part
        energy = phase.imag @ phase.imag / 2 - density(point) - self._standardised.position(z)[1]
        angle = rng.uniform(*_ANGLES)
        n_steps = math.ceil(angle / longest * rng.choice(_REFINEMENTS))
        half_rotation = np.exp(-0.5j * angle / n_steps)
        moved, error = point, math.inf  # a path that runs into rewards with no values is rejected
        for _ in range(n_steps):
            checkpoint(0)
            phase = phase * half_rotation
            log_density, gradient = self._standardised.evaluate(partial(objective, is_search=False), phase.real)
            if log_density == -math.inf:
                break
            phase = (phase + 1j * angle / n_steps * (gradient + phase.real)) * half_rotation
        else:
            position, log_jacobian = self._standardised.position(phase.real)
            moved = objective.moved_to(position)
            error = phase.imag @ phase.imag / 2 - density(moved) - log_jacobian - energy
        acceptance = math.exp(-max(error, 0)) if math.isfinite(error) else 0.0
        stats = {"acceptance_rate": acceptance, "n_steps": n_steps}
        return moved if rng.random() < acceptance else point, Info(stats)

    def adapt(
        self, rng: np.random.Generator, density: Density, point: Point, longest: float, info: Info, tuning: Tuning
    ) -> tuple[Point, float]:
        """Tune the step."""
        return point, tuned_step(longest, info, tuning)


def tuned_step(longest: float, info: Info, tuning: Tuning) -> float:
    """Move a step towards the usual rate of acceptance (Robbins & Monro 1951)."""
    change = (info.stats["acceptance_rate"] - _ACCEPTANCE) / (1 + tuning.draw) ** 0.6
    return float(np.clip(longest * math.exp(change), *_STEPS))
