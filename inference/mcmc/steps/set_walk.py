"""Metropolis–Hastings on binary vectors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm

from bihrl.inference.mcmc.steps.moves import NO_ITEM, propose, weights_for
from bihrl.inference.objective.density import Density, Point
from bihrl.model.distributions.subset import log_size_probabilities
from bihrl.model.support.arrays import Floats, Ints

TUNING_DRAWS = 200
_LEAST_PROPOSALS = 14


class SetWalk:
    """One chain's moves on the variables of `max_sizes`, along the last axis of each."""

    def __init__(self, max_sizes: Mapping[str, int | None], point: Point, proposals: int | None = None) -> None:
        self._max_sizes = max_sizes
        self._proposals = proposals
        self.n_tuned = 0
        self.times_included = [np.zeros(as_sets(point[name]).shape) for name in max_sizes]

    def move(self, point: Point, density: Density, rng: np.random.Generator, *, tune: bool) -> dict[str, float]:
        """Move `point` in place, and return the share of each variable's evaluated moves that were taken."""
        stats = {}
        for (name, max_size), times_included in zip(self._max_sizes.items(), self.times_included, strict=True):
            outcomes = []
            for members, counts in zip(as_sets(point[name]), times_included, strict=True):
                most = len(members) if max_size is None else max_size
                inclusion = (counts + 0.5) / (self.n_tuned + 1)
                outcomes += self._walk(point, members, most, inclusion, density, rng)
                counts += tune * members
            stats[f"{name}_accepted"] = sum(outcomes) / max(len(outcomes), 1)
        self.n_tuned += tune
        return stats

    def _walk(
        self, point: Point, members: Ints, max_size: int, inclusion: Floats, density: Density, rng: np.random.Generator
    ) -> list[bool]:
        """Move `members`, one set of `point`; return whether each evaluated move was accepted."""
        count = self._proposals or default_proposals(len(members))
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


def is_binary(rv: Any) -> bool:
    """Say whether a free variable is a set of indicators."""
    return log_size_probabilities(rv) is not None or isinstance(rv.owner.op, pm.Bernoulli)


def max_size_of(rv: Any) -> int | None:
    """Return the most members that a `Subset` allows, or None for any other variable."""
    prior = log_size_probabilities(rv)
    return None if prior is None else int(np.flatnonzero(prior > -np.inf)[-1])


def default_proposals(n_items: int) -> int:
    """Return how many moves a draw tries on one set."""
    return max(n_items // 2, _LEAST_PROPOSALS)


def as_sets(value: np.ndarray) -> np.ndarray:
    """Return a view [set, item]."""
    value = np.atleast_1d(value)
    return value.reshape(math.prod(value.shape[:-1]), value.shape[-1])


def _flip(members: Ints, items: list[int]) -> None:
    for item in items:
        members[item] = not members[item]
