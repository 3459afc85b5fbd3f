"""Iterated local search for the posterior's modes (Lourenço, Martin & Stützle 2003).

A reward and an option that explain the same detour each make the other useless, so no single change leads from one to
the other. The search therefore forces a change on a mode, holds it while everything else adapts, and then lets it go.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bihrl.inference.mcmc.conditional import ConditionalDensity, Neighbour
from bihrl.inference.mcmc.coordinates import replaced
from bihrl.model.support.arrays import Floats

_RESTART_EVERY = 3  # ascents
_MAX_SWEEPS = 10
_CLEAR_GAIN = 2  # nats
_MAX_BUDGETS = 4
_NEGLIGIBLE = 12  # nats below the heaviest mode
_MAX_MODES = 12
_MAX_PENALTY, _MEMBER_PENALTY = 10.0, 2.0  # nats


class Mode(NamedTuple):
    """A local maximum, and a rough model of the density around it."""

    position: Floats
    logp: float
    penalties: Floats  # [discrete coordinate], the nats that are lost by changing it
    scale: Floats  # [real coordinate, direction], a square root of the covariance


class _Maximum(NamedTuple):
    position: Floats
    widths: Floats
    log_mass: float
    untried: list[Neighbour]  # the changes that have yet to be forced on it; the next is last


class ModeSearch:
    """One search from `origin`."""

    def __init__(self, density: ConditionalDensity, origin: Floats) -> None:
        self._density = density
        self._origin = origin
        self._widths = density.widths(origin, np.full(len(density.reals), 0.1))
        self._maxima: list[_Maximum] = []  # the heaviest first
        self._log_mass_to_beat = math.inf
        self.n_ascents = 0

    def run(self, draw_start: Callable[[], Floats], max_ascents: int, budget: float) -> None:
        """Ascend from the origin, and then from forced changes and fresh starts, until either limit is reached.

        Both limits count from the last clear gain, so that only a rugged posterior pays for a long search.
        """
        self._record(self._ascend(self._origin))
        best = self._maxima[0].log_mass
        if self._density.is_following.any():  # many members' mode is far from typical, so a chain needs a reason to go
            self._log_mass_to_beat = best + _CLEAR_GAIN
        else:
            self._log_mass_to_beat = self._density.log_mass(self._origin, self._widths) + len(self._widths)
        last_ascent = max_ascents
        most_spent = budget
        while self.n_ascents < last_ascent and self._density.spent < most_spent:
            parent = next((maximum for maximum in self._maxima if maximum.untried), None)
            if parent is None or self.n_ascents % _RESTART_EVERY == 0:
                self._record(self._ascend(draw_start()))
            else:
                self._record(self._force(parent.untried.pop(), parent.position))
            if self._maxima[0].log_mass > best + _CLEAR_GAIN:
                best = self._maxima[0].log_mass
                last_ascent = self.n_ascents + max_ascents
                most_spent = min(self._density.spent + budget, _MAX_BUDGETS * budget)

    def modes(self) -> list[Mode]:
        """Describe the modes that have any weight, the heaviest first; or none, if there is only one."""
        kept = [maximum for maximum in self._maxima if maximum.log_mass > self._maxima[0].log_mass - _NEGLIGIBLE]
        return list(map(self._described, kept[:_MAX_MODES])) if len(kept) > 1 else []

    def best_position(self) -> Floats:
        """Return where a chain should go on from: the heaviest mode, unless the origin is about as good."""
        # By mass, and not by density, which has no bound in the neck of a hierarchical prior.
        return self._maxima[0].position if self._maxima[0].log_mass > self._log_mass_to_beat else self._origin

    def _ascend(self, position: Floats, held: int | None = None) -> Floats:
        for _ in range(_MAX_SWEEPS):
            before = self._density.ascend_reals(position, self._widths)
            position = self._density.ascend_discrete(self._density.ascend_members(before), held)
            if np.array_equal(position, before):
                break
        return position

    def _force(self, change: Neighbour, position: Floats) -> Floats:
        adapted = self._ascend(replaced(position, change.axis, change.value), held=change.axis)
        released = self._density.ascend_discrete(adapted, None)
        known = self._with_same_discrete(released)
        return known[0].position if known else self._ascend(released)

    def _record(self, position: Floats) -> None:
        self.n_ascents += 1
        density = self._density
        if density.logp(position) == -math.inf:
            return
        if not all(self._has_valley(position, known.position) for known in self._with_same_discrete(position)):
            return
        widths = density.widths(position, self._widths)
        # Dropping what explains the data shows what else could, so drops are tried first.
        changes = sorted(density.neighbours(position), key=lambda change: (change.value == 0, change.logp))
        self._maxima.append(_Maximum(position, widths, density.log_mass(position, widths), changes))
        self._maxima.sort(key=lambda maximum: -maximum.log_mass)

    def _with_same_discrete(self, position: Floats) -> list[_Maximum]:
        discrete = ~self._density.coordinates.is_real
        return [known for known in self._maxima if np.array_equal(known.position[discrete], position[discrete])]

    def _has_valley(self, one: Floats, other: Floats) -> bool:
        logp = self._density.logp
        return logp((one + other) / 2) < min(logp(one), logp(other)) - 1

    def _described(self, maximum: _Maximum) -> Mode:
        density = self._density
        logp = density.logp(maximum.position)
        penalties = np.where(density.is_following, _MEMBER_PENALTY, _MAX_PENALTY)
        for neighbour in density.neighbours(maximum.position):
            penalties[neighbour.axis] = np.clip(logp - neighbour.logp, 0, penalties[neighbour.axis])
        scale = density.scale(maximum.position, maximum.widths)
        return Mode(maximum.position, logp, penalties[~density.coordinates.is_real], scale)
