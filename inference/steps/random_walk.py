"""The Metropolis steps for everything that is not a set."""

from collections.abc import Mapping, Sequence

import numpy as np

from bihrl.inference.density import CompiledModel, Density, Point
from bihrl.inference.steps.coordinates import REAL, Coordinates, blocks_of
from bihrl.model.support.arrays import Floats

SWEEPS_PER_DRAW = 2
TUNING_DRAWS = 300
_BEST_ACCEPTANCE, _BEST_STEP = 0.44, 2.4  # for a walk on one standard normal variable
_SHRINKAGE = 5  # draws' worth of belief that the variables are uncorrelated


class RandomWalk:
    """One chain's moves on all real variables, along one direction at a time.

    Tuning scales each direction's step, and turns the directions to the posterior's own, so that correlated rewards mix
    as well as independent ones. A direction stays within one subject's variables, so that it plans for no other.
    """

    def __init__(self, names: Sequence[str], point: Point, graph: CompiledModel, tune: int) -> None:
        self._coordinates = Coordinates.of_variables(dict.fromkeys(names, REAL), point)
        self._blocks = blocks_of(self._coordinates.groups_moved(point, graph))
        self._directions = [np.eye(len(block)) for block in self._blocks]
        self._log_steps = [np.zeros(len(block)) for block in self._blocks]
        self._window: list[Floats] = []
        self._window_length = max(tune // 4, 20)
        self._windows_left = 3

    def move(self, point: Point, density: Density, rng: np.random.Generator, *, tune: bool) -> dict[str, float]:
        """Move `point` in place, and return the share of moves that were taken."""
        position = self._coordinates.read(point)
        logp = density(point)
        outcomes = []
        sweep = list(zip(self._blocks, self._directions, self._log_steps, strict=True))
        for block, directions, log_step in SWEEPS_PER_DRAW * sweep:
            for axis in range(len(block)):
                proposal = position.copy()
                proposal[block] += rng.normal(0, np.exp(log_step[axis])) * directions[:, axis]
                proposed = density(self._coordinates.write(proposal, point))
                outcomes.append(proposed + rng.standard_exponential() > logp)
                if outcomes[-1]:
                    position, logp = proposal, proposed
                if tune:
                    log_step[axis] += (outcomes[-1] - _BEST_ACCEPTANCE) / np.sqrt(1 + len(self._window))
        if tune:
            self._learn_from(position)
        self._coordinates.write(position, point)
        return {"accepted": sum(outcomes) / max(len(outcomes), 1)}

    def _learn_from(self, position: Floats) -> None:
        self._window.append(position)
        if len(self._window) < self._window_length or not self._windows_left:
            return
        recent = np.array(self._window[len(self._window) // 3 :])  # the chain may still have been arriving
        for block, directions, log_step in zip(self._blocks, self._directions, self._log_steps, strict=True):
            if np.ptp(recent[:, block], axis=0).all():
                covariance = np.atleast_2d(np.cov(recent[:, block], rowvar=False))
                prior_draws = _SHRINKAGE + len(block)
                weight = prior_draws / (prior_draws + len(recent))
                directions[:] = np.linalg.cholesky((1 - weight) * covariance + weight * np.diag(np.diag(covariance)))
                log_step[:] = np.log(_BEST_STEP)
        self._window = []
        self._windows_left -= 1


class IntegerWalk:
    """One chain's moves on other whole numbers. `n_categories` is None for those that are ordered."""

    def __init__(self, n_categories: Mapping[str, int | None], point: Point) -> None:
        self._n_categories = n_categories
        self._n_tuned = 0
        self._log_steps = {name: np.zeros(point[name].size) for name in n_categories}

    def move(self, point: Point, density: Density, rng: np.random.Generator, *, tune: bool) -> dict[str, float]:
        """Move `point` in place, by symmetric jumps that are never 0."""
        logp = density(point)
        stats = {}
        for name, count in self._n_categories.items():
            values = point[name].reshape(-1)
            log_step = self._log_steps[name]
            outcomes = []
            for at in [*range(len(values))] * SWEEPS_PER_DRAW * (5 if count else 2):
                old = values[at]
                jump = rng.normal(0, np.exp(log_step[at]))
                values[at] = rng.integers(count) if count else old + np.sign(jump) * np.ceil(abs(jump))
                proposed = density(point)
                outcomes.append(proposed + rng.standard_exponential() > logp)
                if outcomes[-1]:
                    logp = proposed
                else:
                    values[at] = old
                if tune and not count:
                    log_step[at] = max(log_step[at] + (outcomes[-1] - 0.35) / np.sqrt(1 + self._n_tuned), 0)
            stats[f"{name}_accepted"] = sum(outcomes) / max(len(outcomes), 1)
        self._n_tuned += tune
        return stats
