"""Moves for all subjects at once. Each has its own proposal, and takes or rejects it by itself."""

from collections.abc import Collection

import numpy as np

from bihrl.inference.mcmc.populations import Population
from bihrl.inference.mcmc.steps.directions import Directions
from bihrl.inference.mcmc.steps.judge import Judge
from bihrl.inference.mcmc.steps.member_sets import MemberSets
from bihrl.inference.mcmc.steps.random_walk import SWEEPS_PER_DRAW
from bihrl.inference.objective.density import Density, Point
from bihrl.model.support.arrays import Floats


class PopulationWalk:
    """One chain's moves on a population's variables, of which those among `sets` are binary and the others real."""

    def __init__(self, population: Population, sets: Collection[str], point: Point, tune: int) -> None:
        self._population = population
        self._moves: list[MemberSets | MemberReals] = [
            MemberSets(name, population, point, tune) for name in population.names if name in sets
        ]
        if reals := [name for name in population.names if name not in sets]:
            self._moves.append(MemberReals(reals, point, tune))
        self._in_turn = False

    def move(self, point: Point, density: Density, rng: np.random.Generator, *, tune: bool) -> dict[str, float]:
        """Move `point` in place, and return the shares of moves that were taken."""
        before = dict(point)
        judge = Judge(self._population, point, density, in_turn=self._in_turn)
        stats: dict[str, float] = {}
        for moves in self._moves:
            stats |= moves.move(judge, rng, tune=tune)
        if not self._in_turn and judge.has_lost_track():
            self._in_turn = True
            point.update(before)
        return stats


class MemberReals:
    """Random-walk steps on each member's real variables."""

    def __init__(self, names: list[str], point: Point, tune: int) -> None:
        self._names = names
        self._bounds = np.cumsum([point[name][0].size for name in names])
        self._directions = Directions(len(point[names[0]]), self._bounds[-1], tune)

    def move(self, judge: Judge, rng: np.random.Generator, *, tune: bool) -> dict[str, float]:
        """Move the judge's point, and return the share of moves that were taken."""
        point = judge.point
        outcomes = []
        for axis in [*range(self._bounds[-1])] * SWEEPS_PER_DRAW:
            position = self._position(point) + self._directions.step(axis, rng)
            parts = zip(self._names, np.split(position, self._bounds[:-1], axis=1), strict=True)
            rows = {name: np.array(part.reshape(point[name].shape), point[name].dtype) for name, part in parts}
            offer = judge.offer(rows, judge.is_allowed(rows))
            outcomes.append(judge.decide(offer, rng.standard_exponential(len(position))))
            if tune:
                self._directions.rescale(axis, outcomes[-1])
        if tune:
            self._directions.learn_from(self._position(point))
        return {"accepted": float(np.mean(outcomes))}

    def _position(self, point: Point) -> Floats:
        return np.column_stack([point[name].reshape(len(point[name]), -1) for name in self._names])
