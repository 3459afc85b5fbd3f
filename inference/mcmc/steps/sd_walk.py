"""A random walk on the standard deviation of some effects, which stretch or shrink with it."""

import math

import numpy as np

from bihrl.inference.mcmc.steps.step import Info, Tuning
from bihrl.inference.objective.density import Density, Point
from bihrl.inference.objective.gradient import CompiledPullback, ModelObjective
from bihrl.inference.objective.standardised import Standardised

_STRIDE = 2.0  # standard errors


class SdWalk:
    """Metropolis–Hastings on the exponentials of the sds' parents, reflected at 0, in standardised coordinates.

    Where an sd may be near 0, its logarithm has a long tail, which steps that suit the mode would seldom cross.
    """

    def __init__(self, pullback: CompiledPullback, standardised: Standardised) -> None:
        self._pullback = pullback
        self._standardised = standardised

    def init(self, point: Point) -> None:
        """Have nothing to tune."""

    def step(self, rng: np.random.Generator, density: Density, point: Point, proposal: None) -> tuple[Point, Info]:
        """Make one proposal."""
        objective = ModelObjective(density, self._pullback, point)
        scale = self._standardised.scale_of_parents
        strides = _STRIDE * np.linalg.norm(scale, axis=1) / math.sqrt(len(scale))
        z = self._standardised.coordinates(objective.position)
        before = scale @ z[: len(scale)]
        after = np.log(abs(np.exp(before) + strides * rng.normal(size=len(scale))))
        position, log_jacobian = self._standardised.position(np.append(np.linalg.solve(scale, after), z[len(scale) :]))
        moved = objective.moved_to(position)
        gain = density(moved) + log_jacobian - density(point) - self._standardised.position(z)[1]
        return moved if -rng.exponential() < gain + (before - after).sum() else point, Info({})

    def adapt(
        self, rng: np.random.Generator, density: Density, point: Point, proposal: None, info: Info, tuning: Tuning
    ) -> tuple[Point, None]:
        """Change nothing."""
        return point, None
