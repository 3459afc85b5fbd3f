"""Independence proposals for each member's whole row: its sets, kind, depth and real parameters together.

Three skills may fit a subject about as well as none, and any one or two of them badly. No local move crosses that.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bihrl.inference.mcmc.expansion import Expansion, Rows, RowSpace
from bihrl.inference.mcmc.row_search import likeliest_rows, pick_rows
from bihrl.inference.mcmc.steps.members import choose
from bihrl.inference.mcmc.steps.step import Info, Tuning
from bihrl.inference.objective.density import Density, Point
from bihrl.model.support.arrays import Floats, Ints, log_sum_of_rows

_N_DRAWS = 48  # of a member's tuning draws, that are kept
_SHARE_OF_DRAWS = 0.15  # in the proposal, once there has been a search
_SEARCHES = np.array([0.3, 0.7])  # how far through tuning; the first follows the search for modes
_LEAST_TUNE = 40  # for any search
_N_RECENT = 24  # draws that stand for what is shared
_TEMPERING = 0.85  # of the expansion's log densities, which are approximate
_BANDWIDTHS = 0.6, 1.1  # around the draws and the rows found, in a real column's standard deviations
_LEAST_BANDWIDTH = 1e-3
_SMOOTHING = 0.1  # how many discrete columns differ from the table's row, on average


class RowProposal(NamedTuple):
    """Some of each member's tuning draws, what was shared in the last few, and the rows that a search has found."""

    draws: Rows
    recent: list[Point]
    expansion: Expansion | None


class _Table(NamedTuple):
    """A kernel density estimate for each member."""

    levels: Ints  # [member, row, discrete column]
    centres: Floats  # [member, row, real column]
    bandwidths: Floats  # likewise
    log_weights: Floats  # [member, row]


@dataclass(frozen=True)
class MemberRows:
    """Metropolis–Hastings on the free columns of a population."""

    space: RowSpace

    def init(self, point: Point) -> RowProposal:
        """Take the rows of all for each member's draws."""
        population = self.space.population
        source = (np.arange(population.size)[:, None] + np.arange(_N_DRAWS)) % population.size
        return RowProposal(Rows._make(part[source] for part in self.space.split(population.read(point))), [], None)

    def step(
        self, rng: np.random.Generator, density: Density, point: Point, proposal: RowProposal
    ) -> tuple[Point, Info]:
        """Propose a row from each member's table."""
        population, table = self.space.population, self._table(point, proposal)
        present = population.read(point)
        other = self._draw(rng, table, present)
        log_weights = -np.array([self._log_proposal(table, rows) for rows in (present, other)])
        choice = choose(rng, density, point, population, [other], log_weights)
        return choice.point, Info({"rows_accepted": choice.has_moved.mean()}, choice.has_moved)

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
        population, draws = self.space.population, Rows._make(part.copy() for part in proposal.draws)
        at = np.nonzero(rng.random((population.size, _N_DRAWS)) < 3 / (tuning.draw + 3))
        draws.levels[at], draws.reals[at] = self.space.split(population.read(point)[at[0]])
        shared = {name: value for name, value in point.items() if name not in population.names}
        proposal = RowProposal(draws, [*proposal.recent, shared][-_N_RECENT:], proposal.expansion)
        if tuning.length >= _LEAST_TUNE and tuning.draw in (_SEARCHES * tuning.length).astype(int):
            return point, proposal._replace(expansion=self._search(rng, density, point, proposal))
        return point, proposal

    def _search(self, rng: np.random.Generator, density: Density, point: Point, proposal: RowProposal) -> Expansion:
        """Find the likeliest rows, and expand about them at the mean of the recent draws."""
        space, (draws, recent, expansion) = self.space, proposal
        positions = np.concatenate([space.shared.read(shared) for shared in recent])
        centre = space.shared.shifted(point, positions.mean(axis=0) - space.shared.read(point))[0]
        earlier = expansion.rows if expansion else draws
        rows, is_row = likeliest_rows(rng, density, centre, space, recent, draws, earlier)
        spreads = np.hstack([draws.reals.std(axis=1), np.tile(positions.std(axis=0), (len(is_row), 1))])
        return space.expand(density, centre, rows, is_row, spreads)

    def _table(self, point: Point, proposal: RowProposal) -> _Table:
        draws, _, expansion = proposal
        parts, log_weights = [draws], [np.full(draws.levels.shape[:2], np.log(_SHARE_OF_DRAWS / _N_DRAWS))]
        spread = draws.reals.std(axis=1, keepdims=True)
        if expansion:
            offsets = expansion.offsets(0 * spread[:, 0], self.space.shared.read(point)[0] - expansion.origin)
            scores = _TEMPERING * expansion.log_densities(offsets)
            parts.append(Rows(expansion.rows.levels, expansion.rows.reals + offsets[:, None, : spread.shape[2]]))
            log_weights.append(np.log(1 - _SHARE_OF_DRAWS) + scores - log_sum_of_rows(scores)[:, None])
        widths = np.repeat(_BANDWIDTHS[: len(parts)], [each.shape[1] for each in log_weights])
        levels, centres = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
        return _Table(levels, centres, np.maximum(widths[:, None] * spread, _LEAST_BANDWIDTH), np.hstack(log_weights))

    @property
    def _chance_of_change(self) -> float:
        return _SMOOTHING / max(len(self.space.discrete), 1)

    def _draw(self, rng: np.random.Generator, table: _Table, present: Floats) -> Floats:
        at = np.arange(len(present)), pick_rows(rng, table.log_weights, 1)[:, 0]
        levels, n_levels = table.levels[at], self.space.n_levels
        steps = (rng.random(levels.shape) < self._chance_of_change) * rng.integers(1, n_levels, levels.shape)
        reals = rng.normal(table.centres[at], table.bandwidths[at])
        return self.space.joined(present, (levels + steps) % n_levels, reals)

    def _log_proposal(self, table: _Table, rows: Floats) -> Floats:
        """Return the log density with which `_draw` gives each member's row, up to a constant for the member."""
        odds = self._chance_of_change / (1 - self._chance_of_change) / (self.space.n_levels - 1)
        log_kernels = table.log_weights + np.matvec(table.levels != self.space.split(rows)[0][:, None], np.log(odds))
        offsets = (rows[:, None, self.space.real] - table.centres) / table.bandwidths
        return log_sum_of_rows(log_kernels - (offsets**2 / 2 + np.log(table.bandwidths)).sum(axis=2))
