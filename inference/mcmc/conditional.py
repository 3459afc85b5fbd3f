"""The log density over some coordinates, with the rest held still: its local maxima, and its shape around them."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bihrl.inference.mcmc.coordinates import Coordinates, replaced
from bihrl.inference.mcmc.populations import Population
from bihrl.inference.objective.curvature import dense_scale
from bihrl.inference.objective.density import Density, Point
from bihrl.inference.objective.optimiser import maximise
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.arrays import Floats

_FAILURE_COST = 20  # planning that fails has used all its sweeps
_MAX_ITERATIONS = 30
_ENOUGH = 0.1  # nats
_WIDTH_TRIES = 8
_DIFFERENCE = 0.01  # in widths
_FLAT = 0.1  # nats a width
_LEAST_CURVATURE = 1e-4  # in widths


class Neighbour(NamedTuple):
    """A change of one discrete coordinate, and the logp after it."""

    logp: float
    axis: int
    value: float


class ConditionalDensity:
    """Evaluations near `point`, which are remembered and counted.

    `costs` is the share of the groups that each coordinate plans for. The coordinates that belong to `populations` are
    discrete, and only follow the others. A point that has no likelihood is −inf, and is not reported: no chain was
    kept from going there.
    """

    def __init__(
        self,
        density: Density,
        point: Point,
        coordinates: Coordinates,
        costs: Floats,
        populations: Sequence[Population] = (),
    ) -> None:
        self.coordinates = coordinates
        self.is_following = coordinates.belong_to(name for population in populations for name in population.names)
        self.reals = np.flatnonzero(coordinates.is_real)
        self.discrete = np.flatnonzero(~coordinates.is_real & ~self.is_following)
        self.spent = 0.0
        self._density = density
        self._point = point
        self._costs = costs
        self._populations = populations
        self._last = coordinates.read(point)
        self._remembered: dict[int, float] = {}

    def logp(self, position: Floats) -> float:
        """Return the log density."""
        key = hash(position.tobytes())  # a position may hold every subject's indicators, too many to keep
        if key not in self._remembered:
            checkpoint(0)
            logp = self._density.unreported(self.coordinates.write(position, self._point))
            self.spent += min(self._costs @ (position != self._last), 1) * (_FAILURE_COST if math.isnan(logp) else 1)
            self._last = position
            self._remembered[key] = logp if math.isfinite(logp) else -math.inf
        return self._remembered[key]

    def log_mass(self, position: Floats, widths: Floats) -> float:
        """Estimate the probability near a maximum, from its real coordinates' widths and its members' neighbours."""
        point = self.coordinates.write(position, self._point)
        spread = sum(np.logaddexp(0, self._gains(*change, point)[1]).sum() for change in self._member_changes())
        return self.logp(position) + float(np.log(widths).sum() + spread)

    def neighbours(self, position: Floats) -> list[Neighbour]:
        """Return every change of one of the `discrete` coordinates, the likeliest first."""
        found = [
            Neighbour(self.logp(replaced(position, axis, value)), axis, value)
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
                if (changed_logp := self.logp(changed)) > logp:
                    position, logp = changed, changed_logp
        return position

    def ascend_members(self, position: Floats) -> Floats:
        """Change each column of each population for all the members whom that helps."""
        point = self.coordinates.write(position, self._point)
        for population, steps in self._member_changes():
            rows, gains = self._gains(population, steps, point)
            point |= population.values_of(np.where(gains[:, None] > 0, rows, population.read(point)), point)
        return self.coordinates.read(point)

    def ascend_reals(self, position: Floats, widths: Floats) -> Floats:
        """Maximise over the real coordinates, whose rough `widths` set the optimiser's units."""
        if not len(self.reals):
            return position

        def objective(reals: Floats) -> tuple[float, Floats]:
            logp, gradient = self._with_gradient(position, widths, reals)
            return logp, gradient * (abs(gradient * widths).max() > _FLAT)  # a search needs no closer approach

        found = maximise(objective, position[self.reals], widths, max_iterations=_MAX_ITERATIONS, enough=_ENOUGH)
        return replaced(position, self.reals, found.position)

    def widths(self, position: Floats, guess: Floats) -> Floats:
        """Estimate each real coordinate's standard deviation given all the others, which scales its differences."""
        widths = guess.copy()
        for at, axis in enumerate(self.reals.tolist()):
            for _ in range(_WIDTH_TRIES):
                sides = (replaced(position, axis, position[axis] + sign * widths[at]) for sign in (1, -1))
                curvature = 2 * self.logp(position) - sum(map(self.logp, sides))
                widths[at] /= math.sqrt(min(max(curvature, 0.1), 100))
                if 0.25 < curvature < 4:  # the difference was taken over about one width, so it can be trusted
                    break
        return widths

    def scale(self, position: Floats, widths: Floats) -> Floats:
        """Return a square root of the real coordinates' covariance at a maximum, by Laplace's approximation."""
        if not len(widths):
            return np.eye(0)
        objective, reals = partial(self._with_gradient, position, widths), position[self.reals]
        scale, curvatures = dense_scale(objective, reals, objective(reals)[1], widths)
        return scale if curvatures.min() > _LEAST_CURVATURE else np.diag(widths)

    def _with_gradient(self, position: Floats, widths: Floats, reals: Floats) -> tuple[float, Floats]:
        """Return the logp at these real coordinates, and its gradient by forward differences."""
        if (logp := self.logp(replaced(position, self.reals, reals))) == -math.inf:
            return logp, np.zeros(len(reals))
        steps = _DIFFERENCE * widths
        ahead = np.array([self.logp(replaced(position, self.reals, reals + step)) for step in np.diag(steps)])
        return logp, np.where(ahead > -np.inf, ahead - logp, 0) / steps

    def _member_changes(self) -> Iterator[tuple[Population, np.ndarray]]:
        """Give each change of one following column, as the `steps` of `Population.stepped`."""
        for population in self._populations:
            columns = np.arange(len(population.n_levels))
            for column in columns[population.columns_of(self.coordinates.parts)]:
                for step in range(1, population.n_levels[column]):
                    yield population, step * (columns == column)

    def _gains(self, population: Population, steps: np.ndarray, point: Point) -> tuple[Floats, Floats]:
        """Return the changed rows, and what each member would gain by its own. One evaluation serves them all."""
        checkpoint(0)
        self.spent += 1
        rows = population.stepped(population.read(point), steps)
        before, after = (
            population.log_priors(each)[0] + population.log_likelihoods(self._density, each)[:-1]
            for each in (point, point | population.values_of(rows, point))
        )
        with np.errstate(invalid="ignore"):
            return rows, np.where(np.isfinite(after - before), after - before, -np.inf)
