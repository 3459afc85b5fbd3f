"""Independence proposals for each member's whole row: its sets, kind, depth and real parameters together.

Three skills may fit a subject about as well as none, and any one or two of them badly. No local move crosses that.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bihrl.inference.mcmc.populations import Population
from bihrl.inference.mcmc.steps.members import adapt_parents, choose
from bihrl.inference.mcmc.steps.random_walk import Block, Directions
from bihrl.inference.mcmc.steps.step import Info, Tuning
from bihrl.inference.objective.density import Density, Point
from bihrl.model.support.arrays import Floats, Ints

_N_CANDIDATES = 2
# Rows in a member's table: its own draws; others' discrete entries, with reals to suit it; and others' whole rows.
_OWN, _ADJUSTED, _BORROWED = 64, 24, 8
_N_ROWS = _OWN + _ADJUSTED + _BORROWED
_BANDWIDTH = 0.6  # of a real column's standard deviation
_LEAST_BANDWIDTH = 1e-3
_SMOOTHING = 0.1  # of discrete columns


class RowTable(NamedTuple):
    """A kernel density estimate for each member, from its own tuning draws and a few of other members'.

    The others' rows are how a member finds a combination that it has never visited.
    """

    levels: Ints  # [member, row, discrete column], counted from the lowest
    centres: Floats  # [member, row, real column]
    changes: Floats  # [member, discrete column], the probability of another level than a row's
    bandwidths: Floats  # [member, row, real column]


class RowProposal(NamedTuple):
    """The table, and the steps for the parents."""

    table: RowTable
    directions: Directions


@dataclass(frozen=True)
class MemberRows:
    """Conditional importance sampling of some `discrete` and `real` columns, with the `parents` moving too."""

    population: Population
    discrete: Ints
    real: Ints
    parents: Block

    def init(self, point: Point) -> RowProposal:
        """Fill each member's table with the rows of all."""
        size = self.population.size
        source = (np.arange(size)[:, None] + np.arange(_N_ROWS)) % size
        levels, reals = self._split(self.population.read(point))
        return RowProposal(_smoothed(levels[source], reals[source]), Directions.untuned(self.parents))

    def step(
        self, rng: np.random.Generator, density: Density, point: Point, proposal: RowProposal
    ) -> tuple[Point, Info]:
        """Draw candidates from each member's table, and choose among them and the present row."""
        present = self.population.read(point)
        others = [self._draw(rng, proposal.table, present) for _ in range(_N_CANDIDATES)]
        log_weights = -np.array([self._log_proposal(proposal.table, rows) for rows in [present, *others]])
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
        """Put the draw in the tables, by reservoir sampling that weighs each draw by the square of its number."""
        size = self.population.size
        source = np.where(np.arange(_N_ROWS) < _OWN, np.arange(size)[:, None], rng.integers(size, size=(size, _N_ROWS)))
        is_replaced = rng.random(source.shape) < 3 / (tuning.draw + 3)
        levels, centres = proposal.table.levels.copy(), proposal.table.centres.copy()
        levels[is_replaced], centres[is_replaced] = self._split(self.population.read(point)[source[is_replaced]])
        directions = adapt_parents(self.parents, proposal.directions, point, info.outcomes, tuning)
        return point, RowProposal(_smoothed(levels, centres), directions)

    def _split(self, rows: Floats) -> tuple[np.ndarray, np.ndarray]:
        """Return the levels and the real entries, in types that keep a checkpoint small."""
        levels = rows[:, self.discrete] - self.population.lowest[self.discrete]
        return levels.astype(np.int8), rows[:, self.real].astype(np.float32)

    def _draw(self, rng: np.random.Generator, table: RowTable, present: Floats) -> Floats:
        at = np.arange(len(present)), rng.integers(_N_ROWS, size=len(present))
        n_levels = self.population.n_levels[self.discrete]
        steps = (rng.random(table.changes.shape) < table.changes) * rng.integers(1, n_levels, table.changes.shape)
        rows = present.copy()
        rows[:, self.discrete] = self.population.lowest[self.discrete] + (table.levels[at] + steps) % n_levels
        rows[:, self.real] = rng.normal(table.centres[at], table.bandwidths[at])
        return rows

    def _log_proposal(self, table: RowTable, rows: Floats) -> Floats:
        """Return the log density with which `_draw` gives each member's row, up to a constant for the member."""
        log_odds = np.log(table.changes / (1 - table.changes) / (self.population.n_levels[self.discrete] - 1))
        log_kernels = np.matvec(table.levels != self._split(rows)[0][:, None], log_odds)
        offsets = (rows[:, None, self.real] - table.centres) / table.bandwidths
        log_kernels -= (offsets**2 / 2 + np.log(table.bandwidths)).sum(axis=2)
        highest = log_kernels.max(axis=1)
        return highest + np.log(np.exp(log_kernels - highest[:, None]).sum(axis=1))


def _smoothed(levels: Ints, centres: Floats) -> RowTable:
    """Give each column a kernel that is the wider the more the column varies."""
    centres[:, _OWN:-_BORROWED] = _predicted(levels[:, :_OWN], centres[:, :_OWN], levels[:, _OWN:-_BORROWED])
    variability = (levels[:, 1:_OWN] != levels[:, : _OWN - 1]).mean(axis=1)
    changes = _SMOOTHING * (variability + 1 / max(levels.shape[2], 1))
    own = centres[:, :_OWN].std(axis=1, keepdims=True)
    borrowed = np.maximum(own, centres[:, -_BORROWED:].std(axis=1, keepdims=True))
    spreads = np.concatenate([own.repeat(_OWN + _ADJUSTED, axis=1), borrowed.repeat(_BORROWED, axis=1)], axis=1)
    return RowTable(levels, centres, changes, np.maximum(_BANDWIDTH * spreads, _LEAST_BANDWIDTH))


def _predicted(levels: Ints, reals: Floats, other_levels: Ints) -> Floats:
    """Predict each member's reals at other levels, by ridge regression within members: skills may change β."""
    mean_levels, mean_reals = levels.mean(axis=1, keepdims=True), reals.mean(axis=1, keepdims=True)
    x, y = np.concatenate(levels - mean_levels), np.concatenate(reals - mean_reals)
    return mean_reals + (other_levels - mean_levels) @ np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)
