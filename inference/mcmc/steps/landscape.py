"""The log density over some coordinates, with the rest held still: its local maxima, and its shape around them."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from bihrl.inference.mcmc.steps.coordinates import Coordinates, replaced
from bihrl.inference.objective.density import Density, Point
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.arrays import Floats

_FAILURE_COST = 20  # planning that fails has used all its sweeps
_MAX_ITERATIONS = 30
_WIDTH_TRIES = 8
_DIFFERENCE_STEP = 0.01  # in widths
_FLAT_SLOPE = 0.1  # nats a width
_CLIFF = 1e3  # nats; the line search backs away from a finite fall, but gives up at an infinite one


class Neighbour(NamedTuple):
    """A change of one discrete coordinate, and the logp after it."""

    logp: float
    axis: int
    value: float


class Landscape:
    """Evaluations near `point`, which are remembered and counted.

    `costs` is the share of the groups that each coordinate plans for. A point that has no likelihood is −inf, and is
    not reported: no chain was kept from going there.
    """

    def __init__(self, coordinates: Coordinates, costs: Floats, point: Point, density: Density) -> None:
        self.coordinates = coordinates
        self.reals = np.flatnonzero(coordinates.is_real)
        self.discrete = np.flatnonzero(~coordinates.is_real)
        self.spent = 0.0
        self._costs = costs
        self._point = {name: value.copy() for name, value in point.items()}
        self._density = density
        self._remembered: dict[int, float] = {}

    def logp(self, position: Floats, cost: float = 1) -> float:
        """Return the log density."""
        key = hash(position.tobytes())  # a position may hold every subject's indicators, too many to keep
        if key not in self._remembered:
            checkpoint(0)
            logp = self._density.unreported(self.coordinates.write(position, self._point))
            self.spent += cost * (_FAILURE_COST if math.isnan(logp) else 1)
            self._remembered[key] = logp if math.isfinite(logp) else -math.inf
        return self._remembered[key]

    def neighbours(self, position: Floats) -> list[Neighbour]:
        """Return every change of one discrete coordinate, the likeliest first."""
        found = [
            Neighbour(self.logp(replaced(position, axis, value), self._costs[axis]), axis, value)
            for axis in self.discrete.tolist()
            for value in self.coordinates.alternatives(axis, position[axis])
        ]
        return sorted(found, reverse=True)

    def ascend_discrete(self, position: Floats, held: int | None) -> Floats:
        """Make those changes that help, from the most helpful down, except on the axis that is `held`."""
        start = logp = self.logp(position)
        for neighbour in self.neighbours(position):
            if neighbour.logp > start and neighbour.axis != held:
                changed = replaced(position, neighbour.axis, neighbour.value)
                if (changed_logp := self.logp(changed, self._costs[neighbour.axis])) > logp:
                    position, logp = changed, changed_logp
        return position

    def ascend_reals(self, position: Floats, widths: Floats) -> Floats:
        """Maximise over the real coordinates, whose rough `widths` set the optimiser's units."""
        start = self.logp(position)
        if not len(self.reals) or start == -math.inf:
            return position

        def shifted(offset: Floats) -> Floats:
            return replaced(position, self.reals, position[self.reals] + widths * offset)

        def loss_and_slope(offset: Floats) -> tuple[float, Floats]:
            logp = self.logp(shifted(offset))
            if logp == -math.inf:
                return _CLIFF, np.zeros(len(offset))
            ahead = np.array([self.logp(shifted(offset + step)) for step in _DIFFERENCE_STEP * np.eye(len(offset))])
            return start - logp, np.where(ahead > -np.inf, logp - ahead, 0) / _DIFFERENCE_STEP

        limits = {"gtol": _FLAT_SLOPE, "ftol": 1e-4, "maxfun": _MAX_ITERATIONS, "maxls": 8}
        return shifted(minimize(loss_and_slope, np.zeros(len(widths)), jac=True, method="L-BFGS-B", options=limits).x)

    def widths(self, position: Floats, guess: Floats) -> Floats:
        """Estimate each real coordinate's standard deviation, given all the others."""
        widths = guess.copy()
        for at, unit in enumerate(np.eye(len(widths))):
            for _ in range(_WIDTH_TRIES):
                curvature = self._curvature(position, widths[at] * unit)
                widths[at] /= math.sqrt(min(max(curvature, 0.1), 100))
                if 0.25 < curvature < 4:  # the difference was taken over about one width, so it can be trusted
                    break
        return widths

    def whitening(self, position: Floats, widths: Floats) -> Floats:
        """Return the matrix that makes real offsets from a maximum standard normal, by Laplace's approximation."""
        steps = np.diag(widths)
        precision = np.diag([self._curvature(position, step) for step in steps])
        for one, other in combinations(range(len(widths)), 2):
            both = self._curvature(position, steps[one] + steps[other])
            mixed = (both - float(precision[one, one]) - float(precision[other, other])) / 2
            precision[one, other] = precision[other, one] = mixed
        if not np.isfinite(precision).all() or (np.linalg.eigvalsh(precision) < 1e-4).any():
            return np.diag(1 / widths)
        return np.linalg.cholesky(precision).T / widths

    def _curvature(self, position: Floats, step: Floats) -> float:
        """Return minus the second difference along a step of the real coordinates."""
        sides = (replaced(position, self.reals, position[self.reals] + sign * step) for sign in (1, -1))
        return 2 * self.logp(position) - sum(map(self.logp, sides))
