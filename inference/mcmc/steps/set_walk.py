"""Metropolis–Hastings on binary vectors, by adding, dropping or swapping an item."""

import math
from dataclasses import dataclass

import numpy as np

from bihrl.inference.mcmc.steps.moves import NO_ITEM, propose, weights_for
from bihrl.inference.mcmc.steps.step import Info, Tuning
from bihrl.inference.objective.density import Density, Point
from bihrl.model.support.arrays import Floats, Ints

TUNING_DRAWS = 200
_LEAST_PROPOSALS = 14


@dataclass(frozen=True)
class SetWalk:
    """Moves along the last axis of one variable. Tuning estimates how often each item is in each set, [set, item]."""

    name: str
    max_size: int | None
    n_proposals: int | None = None

    def init(self, point: Point) -> Floats:
        """Favour no item."""
        return np.full(_as_sets(point[self.name]).shape, 0.5)

    def step(self, rng: np.random.Generator, density: Density, point: Point, inclusion: Floats) -> tuple[Point, Info]:
        """Move each set, and record the share of evaluated moves that were accepted."""
        point = point | {self.name: point[self.name].copy()}
        outcomes = []
        for members, estimate in zip(_as_sets(point[self.name]), inclusion, strict=True):
            outcomes += self._walk(rng, density, point, members, estimate)
        return point, Info({f"{self.name}_accepted": sum(outcomes) / max(len(outcomes), 1)})

    def adapt(
        self, rng: np.random.Generator, density: Density, point: Point, inclusion: Floats, info: Info, tuning: Tuning
    ) -> tuple[Point, Floats]:
        """Add the draw to the running mean."""
        return point, inclusion + (_as_sets(point[self.name]) - inclusion) / (tuning.draw + 2)

    def _walk(
        self, rng: np.random.Generator, density: Density, point: Point, members: Ints, inclusion: Floats
    ) -> list[bool]:
        """Move `members`, a view of one set of `point`; return whether each evaluated move was accepted."""
        count = self.n_proposals or default_proposals(len(members))
        max_size = len(members) if self.max_size is None else self.max_size
        add, drop = weights_for(inclusion)
        logp = density(point)
        outcomes = []
        for uniforms, slack in zip(rng.random((count, 3)), rng.standard_exponential(count).tolist(), strict=True):
            *items, log_hastings = propose(members, max_size, add, drop, uniforms)
            if flipped := [item for item in items if item != NO_ITEM]:
                _flip(members, flipped)
                proposed = density(point)
                outcomes.append(proposed + log_hastings + slack > logp)  # slack is −log of a uniform number
                if outcomes[-1]:
                    logp = proposed
                else:
                    _flip(members, flipped)
        return outcomes


def default_proposals(n_items: int) -> int:
    """Return how many moves a draw tries on one set."""
    return max(n_items // 2, _LEAST_PROPOSALS)


def _as_sets(value: np.ndarray) -> np.ndarray:
    """Return a view [set, item]."""
    value = np.atleast_1d(value)
    return value.reshape(math.prod(value.shape[:-1]), value.shape[-1])


def _flip(members: Ints, items: list[int]) -> None:
    for item in items:
        members[item] = not members[item]
