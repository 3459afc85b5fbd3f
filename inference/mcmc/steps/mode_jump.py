"""Metropolis–Hastings jumps between modes, which a search finds while the chain is tuning."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_softmax

from bihrl.inference.mcmc.conditional import ConditionalDensity
from bihrl.inference.mcmc.coordinates import REAL, Coordinates
from bihrl.inference.mcmc.mode_search import Mode, ModeSearch
from bihrl.inference.mcmc.populations import Population
from bihrl.inference.mcmc.steps.step import Info, Tuning
from bihrl.inference.mcmc.structure import Structure
from bihrl.inference.objective.density import Density, Point
from bihrl.model.support.arrays import Floats

ASCENTS = "mode_search_ascents"
LOG_POSTERIOR = "log_posterior"
STAT_TYPES = {"jumped": np.bool_, ASCENTS: np.int64, LOG_POSTERIOR: np.float64}
LEAST_TUNE = 50  # with less, the search could not afford a second ascent
_DRAWS_PER_ASCENT = 4
_EVALUATIONS_PER_DRAW = 1 / 6  # that the search may spend on each discrete coordinate, for each tuning draw
_REAL_COST = 2  # a real coordinate's allowance, against a discrete one's
_REFITTED_REAL_COST = 4  # the same, where every forced change has it refitted
_MEMBER_EFFORT = 0.5  # one member has few data, and so shallower modes
_MOST_SEARCHED_MEMBERS = 16  # the members of a larger population borrow each other's rows
_RESTART_SIZE = 3  # indicators that are on at a fresh start, on average


class Jumps(NamedTuple):
    """Some modes, each of which has the region where its model of the density is the highest.

    A jump keeps the point's offset from its mode, and the jump back undoes it (Pompe, Holmes & Łatuszyński 2020). So
    the acceptance ratio holds only the two modes' proposal weights and the Jacobian. A poor list of modes costs speed,
    and never exactness.
    """

    coordinates: Coordinates
    positions: Floats  # [mode, coordinate]; these four are as in `Mode`
    logps: Floats
    penalties: Floats
    scales: Floats
    whitenings: Floats  # the scales' inverses
    log_volumes: Floats
    log_weights: Floats  # with which each is proposed

    @classmethod
    def between(cls, coordinates: Coordinates, modes: list[Mode]) -> Self:
        """Weigh the modes."""
        positions, logps, penalties, scales = map(np.array, zip(*modes, strict=True))
        log_volumes = np.linalg.slogdet(scales).logabsdet
        # Halved, as the masses are rough, and a mode that is proposed too seldom is also left too seldom.
        log_weights = log_softmax((logps + log_volumes) / 2)
        return cls(coordinates, positions, logps, penalties, scales, np.linalg.inv(scales), log_volumes, log_weights)

    def jump(self, rng: np.random.Generator, density: Callable[[Point], float], point: Point) -> Point | None:
        """Try one jump, and return where it led if it was accepted."""
        position = self.coordinates.read(point)
        source = self._region_of(position)
        target = int(np.exp(self.log_weights[:-1]).cumsum().searchsorted(rng.random()))
        if target == source:
            return None
        carried = self._carried(position, source, target)
        if self._region_of(carried) != target:  # no jump would lead back
            return None
        log_hastings = self.log_weights[source] - self.log_weights[target]
        log_jacobian = self.log_volumes[target] - self.log_volumes[source]
        logp, moved = density(point), self.coordinates.write(carried, point)
        return moved if density(moved) + log_hastings + log_jacobian + rng.standard_exponential() > logp else None

    def _region_of(self, position: Floats) -> int:
        is_real = self.coordinates.is_real
        differences = position - self.positions
        offsets = np.matvec(self.whitenings, differences[:, is_real])
        losses = np.vecdot(self.penalties, differences[:, ~is_real] != 0) + np.vecdot(offsets, offsets) / 2
        return int((self.logps - losses).argmax())

    def _carried(self, position: Floats, source: int, target: int) -> Floats:
        """Exchange the two modes' discrete values, and map one's normal distribution onto the other's."""
        is_real = self.coordinates.is_real
        old, new = self.positions[source], self.positions[target]
        carried = np.where(position == old, new, np.where(position == new, old, position))
        carried[is_real] = new[is_real] + self.scales[target] @ self.whitenings[source] @ (position - old)[is_real]
        return carried


class JumpProposal(NamedTuple):
    """What the search found."""

    jumps: list[Jumps]
    n_ascents: int


class _Scope(NamedTuple):
    """Coordinates that are searched together, and that jump together. The first three are `ConditionalDensity`'s."""

    coordinates: Coordinates
    costs: Floats
    populations: list[Population]
    effort: float  # scales the search's budget


class ModeJump:
    """A search for modes, a quarter of the way through tuning, and jumps from then on.

    They move the variables of `levels`. Without `draw_prior`, fresh starts differ in indicators alone.
    """

    def __init__(
        self,
        structure: Structure,
        levels: dict[str, int],
        draw_prior: Callable[[np.random.Generator], Point] | None = None,
    ) -> None:
        self._structure = structure
        self._levels = levels
        self._draw_prior = draw_prior

    def init(self, point: Point) -> JumpProposal:
        """Know of no mode."""
        return JumpProposal([], 0)

    def step(
        self, rng: np.random.Generator, density: Density, point: Point, proposal: JumpProposal
    ) -> tuple[Point, Info]:
        """Try a jump for each search that found several modes, and give the statistics of `STAT_TYPES`."""
        start = point
        for jumps in proposal.jumps:
            point = jumps.jump(rng, density, point) or point
        return point, Info({"jumped": point is not start, ASCENTS: proposal.n_ascents, LOG_POSTERIOR: density(point)})

    def adapt(
        self,
        rng: np.random.Generator,
        density: Density,
        point: Point,
        proposal: JumpProposal,
        info: Info,
        tuning: Tuning,
    ) -> tuple[Point, JumpProposal]:
        """Search when the time has come, and go on from the heaviest mode."""
        if tuning.draw != tuning.length // 4 or tuning.length < LEAST_TUNE:
            return point, proposal
        found, n_ascents = [], 0
        for coordinates, costs, populations, effort in self._scopes():
            conditional = ConditionalDensity(density, point, coordinates, costs, populations)
            if conditional.logp(origin := coordinates.read(point)) == -np.inf:
                continue
            real_cost = _REAL_COST if coordinates.is_real.all() else _REFITTED_REAL_COST
            allowance = effort * float(costs @ np.where(coordinates.is_real, real_cost, 1))
            budget = tuning.length * _EVALUATIONS_PER_DRAW * allowance
            search = ModeSearch(conditional, origin)
            search.run(partial(self._draw_start, rng, conditional, point), tuning.length // _DRAWS_PER_ASCENT, budget)
            point = coordinates.write(search.best_position(), point)
            n_ascents += search.n_ascents
            if modes := search.modes():
                found.append(Jumps.between(coordinates, modes))
        return point, JumpProposal(found, n_ascents)

    def _scopes(self) -> Iterator[_Scope]:
        """Give what is shared, and then a few members' own coordinates, which plan for that member alone."""
        structure = self._structure
        populations = structure.populations
        shared = {name: levels for name, levels in self._levels.items() if name in structure.shared}
        moved = structure.groups_moved(structure.coordinates_of(shared))
        if len(moved) and (moved.any() or not populations):
            # A shared reward's rival may be an option in every subject, so their discrete variables follow it.
            following = {name: levels for name, levels in self._levels.items() if levels != REAL}
            coordinates = structure.coordinates_of(shared | following)
            costs = np.full(len(coordinates), 1 / max(moved.shape[1], 1))
            costs[: len(moved)] *= np.maximum(moved.sum(axis=1), 1)
            yield _Scope(coordinates, costs, populations, effort=1)
        for population in populations:
            own = structure.coordinates_of({name: structure.levels[name] for name in population.names})
            columns = population.index[:, population.columns_of(self._levels)]
            for row in columns if population.size <= _MOST_SEARCHED_MEMBERS else []:
                if len(row) > 1:
                    yield _Scope(own.subset(np.isin(np.arange(len(own)), row)), np.ones(len(row)), [], _MEMBER_EFFORT)

    def _draw_start(self, rng: np.random.Generator, conditional: ConditionalDensity, point: Point) -> Floats:
        """Draw from the prior, but with few indicators on: large sets plan slowly, and are far from any mode."""
        coordinates, is_leading = conditional.coordinates, ~conditional.is_following
        is_indicator = coordinates.belong_to(self._structure.max_sizes)
        drawn = point if self._draw_prior is None or is_indicator.all() else self._draw_prior(rng)
        start = coordinates.read(drawn)
        share = min(_RESTART_SIZE / max(int((is_indicator & is_leading).sum()), 1), 0.5)
        start[is_indicator] = is_leading[is_indicator] & (rng.random(is_indicator.sum()) < share)
        # A transform such as `ordered` is undefined for most draws.
        return np.where(np.isfinite(start), start, coordinates.read(point))
