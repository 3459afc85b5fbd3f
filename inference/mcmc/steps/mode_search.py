"""Iterated local search for the posterior's modes.

A reward and an option that explain the same detour each make the other useless, so no single change leads from one to
the other. The search therefore forces a change on a mode, holds it while everything else adapts, and then lets it go.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bihrl.inference.mcmc.steps.coordinates import replaced
from bihrl.inference.mcmc.steps.landscape import Landscape, Neighbour
from bihrl.model.support.arrays import Bools, Floats

_RESTART_EVERY = 3  # ascents
_MAX_SWEEPS = 10
_CLEAR_GAIN = 2  # nats
_MAX_BUDGETS = 4
_NEGLIGIBLE = 12  # nats below the heaviest mode
_MAX_MODES = 12
_MAX_PENALTY = 10  # nats


class Mode(NamedTuple):
    """A local maximum, and a rough model of the density around it."""

    position: Floats
    logp: float
    penalties: Floats  # [discrete coordinate], the nats that are lost by changing it
    whitening: Floats  # [real coordinate, real coordinate], upper triangular


class _Maximum(NamedTuple):
    position: Floats
    widths: Floats
    log_mass: float
    untried: list[Neighbour]  # the changes that have yet to be forced on it; the next is last


class ModeSearch:
    """One search from `origin`. Changes are forced only on the coordinates that are `leading`."""

    def __init__(self, landscape: Landscape, leading: Bools, origin: Floats) -> None:
        self._landscape = landscape
        self._leading = leading
        self._origin = origin
        self._widths = landscape.widths(origin, np.full(len(landscape.reals), 0.1))
        self._maxima: list[_Maximum] = []  # the heaviest first
        self.n_ascents = 0

    def run(self, draw_start: Callable[[], Floats], max_ascents: int, budget: float) -> None:
        """Ascend from the origin, and then from forced changes and fresh starts, until either limit is reached.

        Both limits count from the last clear gain, so that only a rugged posterior pays for a long search.
        """
        self._record(self._ascend(self._origin))
        best = self._maxima[0].log_mass
        last_ascent = max_ascents
        most_spent = budget
        while self.n_ascents < last_ascent and self._landscape.spent < most_spent:
            parent = next((maximum for maximum in self._maxima if maximum.untried), None)
            if parent is None or self.n_ascents % _RESTART_EVERY == 0:
                self._record(self._ascend(draw_start()))
            else:
                self._record(self._force(parent.untried.pop(), parent.position))
            if self._maxima[0].log_mass > best + _CLEAR_GAIN:
                best = self._maxima[0].log_mass
                last_ascent = self.n_ascents + max_ascents
                most_spent = min(self._landscape.spent + budget, _MAX_BUDGETS * budget)

    def modes(self) -> list[Mode]:
        """Describe the modes that have any weight, the heaviest first; or none, if there is only one."""
        kept = [maximum for maximum in self._maxima if maximum.log_mass > self._maxima[0].log_mass - _NEGLIGIBLE]
        return list(map(self._described, kept[:_MAX_MODES])) if len(kept) > 1 else []

    def best_position(self) -> Floats:
        """Return where a chain should go on from: the heaviest mode, unless the origin is about as good."""
        # By mass, and not by height, which has no bound in the neck of a hierarchical prior.
        is_better = self._maxima[0].log_mass > self._log_mass(self._origin, self._widths) + len(self._widths)
        return self._maxima[0].position if is_better else self._origin

    def _ascend(self, position: Floats, held: int | None = None) -> Floats:
        for _ in range(_MAX_SWEEPS):
            before = self._landscape.ascend_reals(position, self._widths)
            position = self._landscape.ascend_discrete(before, held)
            if np.array_equal(position, before):
                break
        return position

    def _force(self, change: Neighbour, position: Floats) -> Floats:
        adapted = self._ascend(replaced(position, change.axis, change.value), held=change.axis)
        released = self._landscape.ascend_discrete(adapted, None)
        known = self._with_same_discrete(released)
        return known[0].position if known else self._ascend(released)

    def _record(self, position: Floats) -> None:
        self.n_ascents += 1
        landscape = self._landscape
        if landscape.logp(position) == -math.inf:
            return
        if not all(self._has_valley(position, known.position) for known in self._with_same_discrete(position)):
            return
        widths = landscape.widths(position, self._widths)
        changes = [change for change in landscape.neighbours(position) if self._leading[change.axis]]
        # Dropping what explains the data shows what else could, so drops are tried first.
        changes.sort(key=lambda change: (change.value == 0, change.logp))
        self._maxima.append(_Maximum(position, widths, self._log_mass(position, widths), changes))
        self._maxima.sort(key=lambda maximum: -maximum.log_mass)

    def _with_same_discrete(self, position: Floats) -> list[_Maximum]:
        discrete = self._landscape.discrete
        return [known for known in self._maxima if np.array_equal(known.position[discrete], position[discrete])]

    def _has_valley(self, one: Floats, other: Floats) -> bool:
        logp = self._landscape.logp
        return logp((one + other) / 2) < min(logp(one), logp(other)) - 1

    def _log_mass(self, position: Floats, widths: Floats) -> float:
        return self._landscape.logp(position) + float(np.log(widths).sum())

    def _described(self, maximum: _Maximum) -> Mode:
        landscape = self._landscape
        logp = landscape.logp(maximum.position)
        penalties = np.full(len(maximum.position), float(_MAX_PENALTY))
        for neighbour in landscape.neighbours(maximum.position):
            penalties[neighbour.axis] = np.clip(logp - neighbour.logp, 0, penalties[neighbour.axis])
        whitening = landscape.whitening(maximum.position, maximum.widths)
        return Mode(maximum.position, logp, penalties[landscape.discrete], whitening)
