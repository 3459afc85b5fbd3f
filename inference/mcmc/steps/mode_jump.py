"""Metropolis–Hastings jumps between modes, which a search finds while the chain is tuning."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from bihrl.inference.mcmc.steps.coordinates import Coordinates, blocks_of
from bihrl.inference.mcmc.steps.landscape import Landscape
from bihrl.inference.mcmc.steps.mode_search import Mode, ModeSearch
from bihrl.inference.objective.density import Density, Point
from bihrl.model.support.arrays import Bools, Floats

ASCENTS = "mode_search_ascents"
LOG_POSTERIOR = "log_posterior"
STAT_TYPES = {"jumped": np.bool_, ASCENTS: np.int64, LOG_POSTERIOR: np.float64}
LEAST_TUNE = 50  # with less, the search could not afford a second ascent
_DRAWS_PER_ASCENT = 4
_EVALUATIONS_PER_DRAW = 1 / 6  # that the search may spend on each discrete coordinate, for each tuning draw
_REAL_COST = 2  # a real coordinate's allowance, against a discrete one's
_REFITTED_REAL_COST = 4  # the same, where every forced change has it refitted
_GROUP_EFFORT = 0.5  # one group has few data, and so shallower modes
_RESTART_SIZE = 3  # indicators that are on at a fresh start, on average


class Jumps:
    """Moves between some modes, each of which has the region where its model of the density is the highest.

    A jump keeps the point's offset from its mode, and the jump back undoes it. So the acceptance ratio holds only the
    two modes' proposal weights and the Jacobian. A poor list of modes costs speed, and never exactness.
    """

    def __init__(self, coordinates: Coordinates, modes: list[Mode]) -> None:
        self._coordinates = coordinates
        self._reals = np.flatnonzero(coordinates.is_real)
        self._discrete = np.flatnonzero(~coordinates.is_real)
        positions, self._logps, self._penalties, self._whitenings = map(np.array, zip(*modes, strict=True))
        self._centres = positions[:, self._reals]
        self._values = positions[:, self._discrete]
        self._colourings = np.linalg.inv(self._whitenings)
        self._log_volumes = np.linalg.slogdet(self._colourings).logabsdet
        # Halved, as the masses are rough, and a mode that is proposed too seldom is also left too seldom.
        self._log_weights = log_softmax((self._logps + self._log_volumes) / 2)
        self._thresholds = np.exp(self._log_weights).cumsum()[:-1]

    def move(self, point: Point, density: Density, rng: np.random.Generator) -> bool:
        """Try one jump of `point`, in place, and say whether it was taken."""
        position = self._coordinates.read(point)
        source = self._region_of(position)
        target = int(self._thresholds.searchsorted(rng.random()))
        if target == source:
            return False
        proposal = self._carried(position, source, target)
        if self._region_of(proposal) != target:  # no jump would lead back
            return False
        log_hastings = self._log_weights[source] - self._log_weights[target]
        log_jacobian = self._log_volumes[target] - self._log_volumes[source]
        logp = density(point)
        proposed = density(self._coordinates.write(proposal, point))
        if proposed + log_hastings + log_jacobian + rng.standard_exponential() > logp:
            return True
        self._coordinates.write(position, point)
        return False

    def _region_of(self, position: Floats) -> int:
        logps = self._logps - np.vecdot(self._penalties, position[self._discrete] != self._values)
        if len(self._reals):
            offsets = np.einsum("mij,mj->mi", self._whitenings, position[self._reals] - self._centres)
            logps -= np.vecdot(offsets, offsets) / 2
        return int(logps.argmax())

    def _carried(self, position: Floats, source: int, target: int) -> Floats:
        """Exchange the two modes' discrete values, and map one's normal distribution onto the other's."""
        carried = np.empty(len(position))
        values = position[self._discrete]
        old, new = self._values[source], self._values[target]
        carried[self._discrete] = np.where(values == old, new, np.where(values == new, old, values))
        if len(self._reals):
            offset = self._whitenings[source] @ (position[self._reals] - self._centres[source])
            carried[self._reals] = self._centres[target] + self._colourings[target] @ offset
        return carried


class _Scope(NamedTuple):
    """Coordinates that are searched together, and that jump together."""

    coordinates: Coordinates
    leading: Bools  # the others only adapt to these
    costs: Floats
    effort: float  # scales the search's budget


class ModeJump:
    """One chain's search for modes, a quarter of the way through its `tune` draws, and its jumps from then on.

    `levels` names the variables, as for `Coordinates`. Without `draw_prior`, fresh starts differ in indicators alone.
    """

    def __init__(
        self, levels: Mapping[str, int], tune: int, draw_prior: Callable[[np.random.Generator], Point] | None = None
    ) -> None:
        self._levels = levels
        self._tune = tune
        self._draw_prior = draw_prior
        self._n_tuned = 0
        self._n_ascents = 0
        self._jumps: list[Jumps] = []

    def move(self, point: Point, density: Density, rng: np.random.Generator, *, tune: bool) -> dict[str, float]:
        """Move `point` in place, and return the statistics of `STAT_TYPES`."""
        if tune and self._tune >= LEAST_TUNE and self._n_tuned == self._tune // 4:
            for scope in self._scopes(point, density):
                self._search(scope, point, density, rng)
        self._n_tuned += tune
        taken = [jumps.move(point, density, rng) for jumps in self._jumps]
        return {"jumped": any(taken), ASCENTS: self._n_ascents, LOG_POSTERIOR: density(point)}

    def _scopes(self, point: Point, density: Density) -> Iterator[_Scope]:
        """Give what the groups share, and then each group's own coordinates, which plan for that group alone."""
        coordinates = Coordinates.of_variables(self._levels, point)
        moved = coordinates.groups_moved(point, density.graph)
        n_moved = moved.sum(axis=1)
        is_private = n_moved == 1
        if (n_moved > 1).any() or not is_private.any():
            # A shared reward's rival may be an option in every subject. Hyperparameters have to move along with those.
            is_kept = ~(is_private & coordinates.is_real)
            costs = np.where(is_private, 1 / max(moved.shape[1], 1), 1)
            yield _Scope(coordinates.subset(is_kept), ~is_private[is_kept], costs[is_kept], effort=1)
        for block in blocks_of(moved):
            if is_private[block[0]] and len(block) > 1:
                is_kept = np.isin(np.arange(len(coordinates)), block)
                yield _Scope(coordinates.subset(is_kept), np.ones(len(block), bool), np.ones(len(block)), _GROUP_EFFORT)

    def _search(self, scope: _Scope, point: Point, density: Density, rng: np.random.Generator) -> None:
        coordinates = scope.coordinates
        landscape = Landscape(coordinates, scope.costs, point, density)
        origin = coordinates.read(point)
        if landscape.logp(origin) == -np.inf:
            return
        real_cost = _REFITTED_REAL_COST if len(landscape.discrete) else _REAL_COST
        allowance = scope.effort * float(scope.costs @ np.where(coordinates.is_real, real_cost, 1))
        search = ModeSearch(landscape, scope.leading, origin)
        draw_start = partial(self._draw_start, scope, point, rng)
        search.run(draw_start, self._tune // _DRAWS_PER_ASCENT, self._tune * _EVALUATIONS_PER_DRAW * allowance)
        coordinates.write(search.best_position(), point)
        self._n_ascents += search.n_ascents
        if modes := search.modes():
            self._jumps.append(Jumps(coordinates, modes))

    def _draw_start(self, scope: _Scope, point: Point, rng: np.random.Generator) -> Floats:
        """Draw from the prior, but with few indicators on: large sets plan slowly, and are far from any mode."""
        is_indicator = scope.coordinates.levels == 2
        drawn = point if self._draw_prior is None or is_indicator.all() else self._draw_prior(rng)
        start = scope.coordinates.read(drawn)
        share = min(_RESTART_SIZE / max((is_indicator & scope.leading).sum(), 1), 0.5)
        start[is_indicator] = scope.leading[is_indicator] & (rng.random(is_indicator.sum()) < share)
        # A transform such as `ordered` is undefined for most draws.
        return np.where(np.isfinite(start), start, scope.coordinates.read(point))
