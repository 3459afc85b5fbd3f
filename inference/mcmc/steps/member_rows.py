"""Independence proposals for each member's whole row: its sets, kind, depth and real parameters together.

Three skills may fit a subject about as well as none, and any one or two of them badly. No local move crosses that.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bihrl.inference.mcmc.expansion import Expansion, Rows, log_densities, offsets_of
from bihrl.inference.mcmc.row_search import likeliest_rows, pick_rows
from bihrl.inference.mcmc.row_space import RowSpace, hamming_distances
from bihrl.inference.mcmc.steps.members import choose
from bihrl.inference.mcmc.steps.step import Info, Tuning
from bihrl.inference.objective.density import Density, Point
from bihrl.model.support.arrays import Floats, Ints, log_sum_of_rows

_N_DRAWS = 48  # of a member's tuning draws, that are kept
_SHARE_OF_DRAWS = 0.15  # in the proposal, once there has been a search
_SEARCHES = np.array([0.3, 0.7])  # how far through tuning; the first follows the search for modes
_FIRST_ROWS = 32  # that the first search expands about, as it serves tuning alone
_N_PROBABLE = 128  # rows that the second search tries for their prior
_LEAST_TUNE = 40  # for any search
_N_RECENT, _THINNING = 24, 3  # draws that stand for what is shared, and the gap between those that a search uses
_TEMPERING = 0.85  # of the expansion's log densities, which are approximate
_BANDWIDTHS = 0.5, 0.95  # around the draws and the rows found, in a real column's standard deviations
_LEAST_BANDWIDTH = 1e-3
_LEAST_SPREAD, _MOST_WIDENING = 0.8, 2  # against the median member's spread, and against a member's own
_DEGREES_OF_FREEDOM = 5  # of the Student-t kernel; a chain would stick in a tail that the proposal makes too light
# The rows that a search misses lie next to the table's poorer ones. Some proposals favour those, and change entries.
_SHARE_CHANGED, _TEMPERING_IF_CHANGED, _MOST_CHANGES = 0.12, 0.35, 2


class RowProposal(NamedTuple):
    """Some of each member's tuning draws, what was shared in the last few, and what a search has found."""

    draws: Rows
    recent: list[Point]
    found: Rows
    expansion: Expansion | None


class _Table(NamedTuple):
    """A kernel density estimate for each member."""

    levels: Ints  # [member, row, discrete column]
    centres: Floats  # [member, row, real column]
    bandwidths: Floats  # likewise
    log_weights: Floats  # [2, member, row], of the proposals that keep the row's levels, and of those that change some


@dataclass(frozen=True)
class MemberRows:
    """Metropolis–Hastings on the free columns of a population."""

    space: RowSpace

    def init(self, point: Point) -> RowProposal:
        """Take the rows of all for each member's draws."""
        population = self.space.population
        source = (np.arange(population.size)[:, None] + np.arange(_N_DRAWS)) % population.size
        draws = Rows._make(part[source] for part in self.space.split(population.read(point)))
        return RowProposal(draws, [], Rows._make(part[:, :0] for part in draws), None)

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
        proposal = proposal._replace(draws=draws, recent=[*proposal.recent, shared][-_N_RECENT:])
        if tuning.length >= _LEAST_TUNE and tuning.draw in (_SEARCHES * tuning.length).astype(int):
            return point, self._search(rng, density, point, proposal)
        return point, proposal

    def _search(self, rng: np.random.Generator, density: Density, point: Point, proposal: RowProposal) -> RowProposal:
        """Find the likeliest rows, and expand about them at the mean of the recent draws."""
        space, (draws, recent, earlier, expansion) = self.space, proposal
        positions = np.array(list(map(space.read_shared, recent)))
        centre = space.shifted(point, positions.mean(axis=0) - space.read_shared(point))
        n_probable, best = (_N_PROBABLE, np.s_[:]) if expansion else (0, np.s_[:, :_FIRST_ROWS])
        found, is_row = likeliest_rows(rng, density, centre, space, recent[::_THINNING], draws, earlier, n_probable)
        rows = Rows._make(part[best].copy() for part in found)
        spreads = np.hstack([_spread_of(draws), np.tile(positions.std(axis=0), (len(is_row), 1))])
        return RowProposal(draws, recent, found, space.expand(density, centre, rows, is_row[best], spreads))

    def _table(self, point: Point, proposal: RowProposal) -> _Table:
        draws, expansion = proposal.draws, proposal.expansion
        parts, log_weights = [draws], [np.full(draws.levels.shape[:2], np.log(_SHARE_OF_DRAWS / _N_DRAWS))]
        spread = _spread_of(draws)[:, None]
        if expansion:
            shared = self.space.read_shared(point) - expansion.origin
            scores = _TEMPERING * log_densities(expansion, offsets_of(expansion, np.zeros(spread[:, 0].shape), shared))
            parts.append(Rows(expansion.rows.levels, expansion.rows.reals + (expansion.regression @ shared)[:, None]))
            log_weights.append(np.log(1 - _SHARE_OF_DRAWS) + scores - log_sum_of_rows(scores)[:, None])
        widths = np.repeat(_BANDWIDTHS[: len(parts)], [each.shape[1] for each in log_weights])
        levels, centres = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
        kept = np.hstack(log_weights)
        tempered = (1 - _SHARE_CHANGED, kept), (_SHARE_CHANGED, _TEMPERING_IF_CHANGED * kept)
        mixture = np.array([np.log(share) + each - log_sum_of_rows(each)[:, None] for share, each in tempered])
        return _Table(levels, centres, np.maximum(widths[:, None] * spread, _LEAST_BANDWIDTH), mixture)

    @property
    def _chance_of_change(self) -> float:
        return _MOST_CHANGES / (len(self.space.discrete) + 2 * _MOST_CHANGES + 1)

    def _draw(self, rng: np.random.Generator, table: _Table, present: Floats) -> Floats:
        members, is_changed = np.arange(len(present)), rng.random(len(present)) < _SHARE_CHANGED
        at = members, pick_rows(rng, table.log_weights[is_changed.astype(int), members], 1)[:, 0]
        levels, n_levels = table.levels[at], self.space.n_levels
        steps = rng.integers(1, n_levels, levels.shape)
        steps *= is_changed[:, None] & (rng.random(levels.shape) < self._chance_of_change)
        reals = table.centres[at] + table.bandwidths[at] * rng.standard_t(_DEGREES_OF_FREEDOM, table.centres[at].shape)
        return self.space.joined(present, (levels + steps) % n_levels, reals)

    def _log_proposal(self, table: _Table, rows: Floats) -> Floats:
        """Return the log density with which `_draw` gives each member's row, up to a constant."""
        (kept, changed), chance, n_levels = table.log_weights, self._chance_of_change, self.space.n_levels
        costs = np.log((1 - chance) / chance * (n_levels - 1))
        distances = hamming_distances(table.levels, self.space.split(rows)[0], costs)
        log_kernels = changed + len(n_levels) * np.log1p(-chance) - distances
        np.logaddexp(log_kernels, kept, out=log_kernels, where=distances == 0)
        offsets = (rows[:, None, self.space.real] - table.centres) / table.bandwidths
        falls = (_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(offsets**2 / _DEGREES_OF_FREEDOM)
        return log_sum_of_rows(log_kernels - (falls + np.log(table.bandwidths)).sum(axis=2))


def _spread_of(draws: Rows) -> Floats:
    """Return the standard deviations [member, real column]. A small one may only show that the member was stuck."""
    spread = draws.reals.std(axis=1)
    return np.clip(_LEAST_SPREAD * np.median(spread, axis=0), spread, _MOST_WIDENING * spread)
