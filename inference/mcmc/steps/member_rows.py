"""Independence proposals for each member's whole row: its sets, kind, depth and real parameters together.

Three skills may fit a subject about as well as none, and any one or two of them badly. No local move crosses that.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from bihrl.inference.mcmc.populations import Population
from bihrl.inference.mcmc.steps.members import adapt_parents, choose
from bihrl.inference.mcmc.steps.random_walk import Block, Directions
from bihrl.inference.mcmc.steps.step import Info, Tuning
from bihrl.inference.objective.density import Density, Point
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.arrays import Bools, Floats, Ints

_N_CANDIDATES = 2
_N_DRAWS, _N_FOUND = 48, 48  # rows in a member's table: its own tuning draws, and those that a search found
_SHARE_OF_DRAWS = 0.2  # in the proposal, once there has been a search
_N_SEARCHES = 4  # in all of tuning, the last at its end
_N_COMMONEST = 32  # of the whole population's rows, that a search scores for each member
_N_RECENT = 24  # draws over which a row's prior is averaged, and the fewest before a search
_TRIES = 6  # for a neighbour that has not been scored: so many of the better rows, and then as many of any
_TEMPERING = 0.6  # of the scores, which hold for one value of what is shared
_UNSCORED = -1e30  # finite, so that a member with no scored row gets even weights
_BANDWIDTHS = 0.6, 1.1  # around the two kinds of row, in a real column's standard deviations
_LEAST_BANDWIDTH = 1e-3
_SMOOTHING = 0.1  # how many discrete columns differ from the table's row, on average


class RowTable(NamedTuple):
    """A kernel density estimate for each member. Its rows are `_N_DRAWS` tuning draws, and then those found."""

    levels: Ints  # [member, row, discrete column], counted from the lowest
    centres: Floats  # [member, row, real column]
    log_weights: Floats  # [member, row]

    @property
    def bandwidths(self) -> Floats:
        """Those of the reals, [member, row, real column]."""
        spread = self.centres[:, :_N_DRAWS].std(axis=1, keepdims=True)
        return np.maximum(np.repeat(_BANDWIDTHS, [_N_DRAWS, _N_FOUND])[:, None] * spread, _LEAST_BANDWIDTH)


class RowProposal(NamedTuple):
    """The table, the steps for the parents, and what was shared in some recent tuning draws."""

    table: RowTable
    directions: Directions
    recent: list[Point]


@dataclass(frozen=True)
class MemberRows:
    """Conditional importance sampling of some `discrete` and `real` columns, with the `parents` moving too."""

    population: Population
    discrete: Ints
    real: Ints
    parents: Block

    def init(self, point: Point) -> RowProposal:
        """Fill each member's table with the rows of all. Nothing has been found yet."""
        size = self.population.size
        source = (np.arange(size)[:, None] + np.arange(_N_DRAWS + _N_FOUND)) % size
        levels, reals = self._split(self.population.read(point))
        log_weights = np.tile(np.repeat([0, _UNSCORED], [_N_DRAWS, _N_FOUND]), (size, 1))
        return RowProposal(RowTable(levels[source], reals[source], log_weights), Directions.untuned(self.parents), [])

    def step(
        self, rng: np.random.Generator, density: Density, point: Point, proposal: RowProposal
    ) -> tuple[Point, Info]:
        """Draw candidates from each member's table, and choose among them and the present row."""
        table, present = proposal.table, self.population.read(point)
        bandwidths = table.bandwidths
        others = [self._draw(rng, table, bandwidths, present) for _ in range(_N_CANDIDATES)]
        log_weights = -np.array([self._log_proposal(table, bandwidths, rows) for rows in [present, *others]])
        choice = choose(rng, density, point, self.population, others, log_weights, (self.parents, proposal.directions))
        return choice.point, Info({"rows_accepted": choice.has_moved.mean()}, choice)

    def adapt(
        self,
        rng: np.random.Generator,
        density: Density,
        point: Point,
        proposal: RowProposal,
        info: Info,
        tuning: Tuning,
    ) -> tuple[Point, RowProposal]:
        """Keep the draw by reservoir sampling that weighs each by the square of its number, and now and then search."""
        table = RowTable._make(part.copy() for part in proposal.table)
        at = np.nonzero(rng.random((self.population.size, _N_DRAWS)) < 3 / (tuning.draw + 3))
        table.levels[at], table.centres[at] = self._split(self.population.read(point)[at[0]])
        shared = {name: value for name, value in point.items() if name not in self.population.names}
        recent = [*proposal.recent, shared][-_N_RECENT:]
        is_due = (tuning.length - 1 - tuning.draw) % max(tuning.length // _N_SEARCHES, _N_RECENT) == 0
        if len(self.discrete) and is_due and tuning.draw >= _N_RECENT:
            table = self._search(rng, density, point, recent, table)
        directions = adapt_parents(self.parents, proposal.directions, point, info.outcomes, tuning)
        return point, RowProposal(table, directions, recent)

    def _search(
        self, rng: np.random.Generator, density: Density, point: Point, recent: list[Point], table: RowTable
    ) -> RowTable:
        """Score the commonest rows and the table's, with new neighbours in place of any repeats; and keep the best."""
        population, present = self.population, self.population.read(point)
        members, n_levels = np.arange(population.size), population.n_levels[self.discrete]
        drawn = np.s_[:, :_N_DRAWS]
        reals_at = _regression(table.levels[drawn], table.centres[drawn])

        def score(levels: Ints, is_new: Bools) -> Floats:
            checkpoint(0)
            rows = np.where(is_new[:, None], self._joined(present, levels, reals_at(levels[:, None])[:, 0]), present)
            moved = point | population.values_of(rows, point)
            log_priors = np.logaddexp.reduce([population.log_priors(moved | shared)[0] for shared in recent])
            found = log_priors + population.log_likelihoods(density, moved)[:-1]
            return np.where(is_new & np.isfinite(found), _TEMPERING * found, _UNSCORED)

        distinct, counts = np.unique(np.concatenate(table.levels[drawn]), axis=0, return_counts=True)
        borrowed = np.tile(distinct[np.argsort(-counts, stable=True)[:_N_COMMONEST]], (population.size, 1, 1))
        pool = np.concatenate([borrowed, table.levels[:, ::-1]], axis=1)
        scores = np.full(pool.shape[:2], _UNSCORED)
        hashing = rng.integers(2**62, size=len(n_levels))
        for at in range(pool.shape[1]):
            tries = pool[:, at, None]
            if at:
                near = np.hstack([_choice(rng, scores[:, :at], _TRIES), rng.integers(at, size=(len(pool), _TRIES))])
                is_changed = rng.integers(len(n_levels), size=near.shape)[..., None] == np.arange(len(n_levels))
                steps = is_changed * rng.integers(1, n_levels, is_changed.shape)
                tries = np.concatenate([tries, (pool[members[:, None], near] + steps) % n_levels], axis=1)
            is_new = ((tries @ hashing)[..., None] != (pool[:, :at] @ hashing)[:, None]).all(axis=2)
            pool[:, at] = tries[members, is_new.argmax(axis=1)]
            if is_new.any():
                scores[:, at] = score(pool[:, at], is_new.any(axis=1))

        best = members[:, None], np.argsort(-scores, axis=1)[:, :_N_FOUND]
        by_draw = np.full((len(members), _N_DRAWS), np.log(_SHARE_OF_DRAWS / _N_DRAWS))
        return RowTable(
            np.concatenate([table.levels[drawn], pool[best]], axis=1),
            np.concatenate([table.centres[drawn], reals_at(pool[best])], axis=1, dtype=table.centres.dtype),
            np.hstack([by_draw, np.log(1 - _SHARE_OF_DRAWS) + log_softmax(scores[best], axis=1)]),
        )

    def _split(self, rows: Floats) -> tuple[np.ndarray, np.ndarray]:
        """Return the levels and the real entries, in types that keep a checkpoint small."""
        levels = rows[:, self.discrete] - self.population.lowest[self.discrete]
        return levels.astype(np.int8), rows[:, self.real].astype(np.float32)

    def _joined(self, present: Floats, levels: Ints, reals: Floats) -> Floats:
        rows = present.copy()
        rows[:, self.discrete], rows[:, self.real] = self.population.lowest[self.discrete] + levels, reals
        return rows

    @property
    def _chance_of_change(self) -> float:
        return _SMOOTHING / max(len(self.discrete), 1)

    def _draw(self, rng: np.random.Generator, table: RowTable, bandwidths: Floats, present: Floats) -> Floats:
        at = np.arange(len(present)), _choice(rng, table.log_weights, 1)[:, 0]
        levels, n_levels = table.levels[at], self.population.n_levels[self.discrete]
        steps = (rng.random(levels.shape) < self._chance_of_change) * rng.integers(1, n_levels, levels.shape)
        return self._joined(present, (levels + steps) % n_levels, rng.normal(table.centres[at], bandwidths[at]))

    def _log_proposal(self, table: RowTable, bandwidths: Floats, rows: Floats) -> Floats:
        """Return the log density with which `_draw` gives each member's row, up to a constant for the member."""
        odds = self._chance_of_change / (1 - self._chance_of_change) / (self.population.n_levels[self.discrete] - 1)
        log_kernels = table.log_weights + np.matvec(table.levels != self._split(rows)[0][:, None], np.log(odds))
        offsets = (rows[:, None, self.real] - table.centres) / bandwidths
        log_kernels -= (offsets**2 / 2 + np.log(bandwidths)).sum(axis=2)
        highest = log_kernels.max(axis=1)
        return highest + np.log(np.exp(log_kernels - highest[:, None]).sum(axis=1))


def _choice(rng: np.random.Generator, log_weights: Floats, count: int) -> Ints:
    """Draw [member, count] rows, by `log_weights` [member, row]."""
    totals = np.exp(log_weights - log_weights.max(axis=1, keepdims=True)).cumsum(axis=1)
    return (totals[:, None] <= rng.random((len(totals), count, 1)) * totals[:, None, -1:]).sum(axis=2)


def _regression(levels: Ints, reals: Floats) -> Callable[[Ints], Floats]:
    """Predict each member's reals at other levels, by ridge regression within members: skills may change β."""
    mean_levels, mean_reals = levels.mean(axis=1, keepdims=True), reals.mean(axis=1, keepdims=True)
    x, y = np.concatenate(levels - mean_levels), np.concatenate(reals - mean_reals)
    coefficients = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)
    return lambda other_levels: mean_reals + (other_levels - mean_levels) @ coefficients
