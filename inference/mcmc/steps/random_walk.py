"""The Metropolis steps for everything that is not a set."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bihrl.inference.mcmc.steps.coordinates import REAL, Coordinates, blocks_of
from bihrl.inference.mcmc.steps.directions import Directions
from bihrl.inference.objective.density import CompiledModel, Density, Point
from bihrl.model.support.arrays import Floats, Ints

SWEEPS_PER_DRAW = 2
TUNING_DRAWS = 300


class _Block(NamedTuple):
    """Coordinates that are stepped together. Those that have the same `lever` always move by the same amount."""

    axes: Ints
    lever: Ints  # [axis]
    directions: Directions

    @classmethod
    def of(cls, by_lever: Sequence[Ints], tune: int) -> "_Block":
        lever = np.repeat(np.arange(len(by_lever)), list(map(len, by_lever)))
        return cls(np.concatenate(by_lever), lever, Directions(1, len(by_lever), tune))

    def means(self, position: Floats) -> Floats:
        return np.bincount(self.lever, position[self.axes]) / np.bincount(self.lever)


class RandomWalk:
    """One chain's moves on real variables. A step stays within one subject's variables, and so plans for no other.

    The variables `by_member` have steps of their own. Here all their rows are only shifted alike, along with what the
    groups share, since 100 subjects' β hold a shared habit in place far more firmly than the data do.
    """

    def __init__(
        self, names: Sequence[str], by_member: Sequence[str], point: Point, graph: CompiledModel, tune: int
    ) -> None:
        moved = Coordinates.of_variables(dict.fromkeys(names, REAL), point).groups_moved(point, graph)
        self._coordinates = Coordinates.of_variables(dict.fromkeys([*names, *by_member], REAL), point)
        columns: list[Ints] = []
        for name in by_member:
            first = len(moved) + sum(map(len, columns))
            columns += list(np.arange(first, first + point[name].size).reshape(len(point[name]), -1).T)
        # The shifts come first, so that the later directions leave them alone, and may need no new plans.
        self._blocks = [
            _Block.of([*(columns if moved[block[0]].all() else []), *block[:, None]], tune)
            for block in blocks_of(moved)
        ]

    def move(self, point: Point, density: Density, rng: np.random.Generator, *, tune: bool) -> dict[str, float]:
        """Move `point` in place, and return the share of moves that were taken."""
        position = self._coordinates.read(point)
        logp = density(point)
        outcomes = []
        for block in SWEEPS_PER_DRAW * self._blocks:
            for direction in range(block.lever[-1] + 1):
                proposal = position.copy()
                proposal[block.axes] += block.directions.step(direction, rng)[0, block.lever]
                proposed = density(self._coordinates.write(proposal, point))
                outcomes.append(proposed + rng.standard_exponential() > logp)
                if outcomes[-1]:
                    position, logp = proposal, proposed
                if tune:
                    block.directions.rescale(direction, outcomes[-1])
        if tune:
            for block in self._blocks:
                block.directions.learn_from(block.means(position)[None])
        self._coordinates.write(position, point)
        return {"accepted": sum(outcomes) / max(len(outcomes), 1)}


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
