"""Metropolis on whole numbers that are not indicators, such as a depth."""

from dataclasses import dataclass

import numpy as np

from bihrl.inference.mcmc.coordinates import ORDERED
from bihrl.inference.mcmc.steps.step import Info, Tuning
from bihrl.inference.objective.density import Density, Point
from bihrl.model.support.arrays import Floats

_SWEEPS_IF_ORDERED, _SWEEPS_OF_CATEGORIES = 4, 10
_TARGET_ACCEPTANCE = 0.35


@dataclass(frozen=True)
class IntegerWalk:
    """Moves on each entry of one variable, whose `levels` are as in `Coordinates`.

    A category is drawn at random. An ordered number takes a symmetric step that is never 0, and tuning sets the
    logarithm of its scale, [entry].
    """

    name: str
    levels: int

    def init(self, point: Point) -> Floats:
        """Begin with steps of about 1."""
        return np.zeros(point[self.name].size)

    def step(self, rng: np.random.Generator, density: Density, point: Point, log_scales: Floats) -> tuple[Point, Info]:
        """Move each entry several times."""
        point = point | {self.name: point[self.name].copy()}
        values = point[self.name].reshape(-1)
        logp = density(point)
        is_accepted = np.zeros((_SWEEPS_IF_ORDERED if self.levels == ORDERED else _SWEEPS_OF_CATEGORIES, len(values)))
        for sweep, at in np.ndindex(is_accepted.shape):
            before = values[at]
            if self.levels == ORDERED:
                jump = rng.normal(0, np.exp(log_scales[at]))
                values[at] += np.sign(jump) * np.ceil(abs(jump))
            else:
                values[at] = rng.integers(self.levels)
            if (proposed := density(point)) + rng.standard_exponential() > logp:
                logp, is_accepted[sweep, at] = proposed, True
            else:
                values[at] = before
        share = is_accepted.sum() / max(is_accepted.size, 1)
        return point, Info({f"{self.name}_accepted": share}, is_accepted)

    def adapt(
        self, rng: np.random.Generator, density: Density, point: Point, log_scales: Floats, info: Info, tuning: Tuning
    ) -> tuple[Point, Floats]:
        """Scale the steps by Robbins–Monro."""
        change = (info.outcomes - _TARGET_ACCEPTANCE).sum(axis=0) / np.sqrt(1 + tuning.draw)
        return point, np.maximum(log_scales + change, 0)
