"""The modes of like models, on all or part of the same data. Each search starts from what is known of its neighbours.

Only their predictions are used, and those are scored on trajectories that the search did not count. So it matters that
a mode was found, but not that the posterior is nearly Gaussian.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from scipy.linalg import null_space

from bihrl.inference.fitting.refits import Refitter
from bihrl.inference.mcmc.nuts import GradientSampler
from bihrl.inference.objective.curvature import UNKNOWN_SCALE, dense_scale, diagonal_scale
from bihrl.inference.objective.density import Density, Point
from bihrl.inference.objective.gradient import ModelObjective
from bihrl.inference.objective.likelihood import Likelihood
from bihrl.inference.objective.optimiser import Mode, maximise
from bihrl.model.support.arrays import Floats

_NEAR = 0.1  # standard errors from the mode, which is 0.005 nats below it
_ENOUGH = 0.02  # nats, gained over three iterations
_ROUGHLY = 0.5  # likewise, before the curvature is measured
_MOST_GAIN = 3.0  # nats since it was measured, for it to stand for the mode's
_ROUNDS = 6
_MOST_DENSE = 150  # coordinates


class Search:
    """One model's log density on some trajectories.

    A population's spread has no joint mode with its members, so such variables stay at their priors' centres.
    """

    def __init__(self, refitter: Refitter, likelihood: Likelihood) -> None:
        assert isinstance(refitter.sampler, GradientSampler)
        self.sampler = sampler = refitter.sampler
        self._likelihood = likelihood
        self._objective = ModelObjective(Density(sampler.graph, [self._likelihood]), sampler.pullback, sampler.centre)
        self._variable = np.repeat(sampler.reals, [sampler.centre[name].size for name in sampler.reals])
        self.spreads = [name for name in sampler.structure.hyperparameters if name not in sampler.names]

    def point_at(self, position: Floats) -> Point:
        """Name the parts of a position."""
        return self._objective.moved_to(position)

    def scores_at(self, position: Floats) -> Floats:
        """Return every trajectory's log-likelihood, counted or not."""
        return self._likelihood.by_trajectory(self.sampler.graph(self.point_at(position))[1])

    def from_afar(self, neighbours: Iterable[Point], rng: np.random.Generator) -> Mode:
        """Find the mode and its scale, from the prior's centre or from other models' modes, whichever is better."""
        centre = self._objective.position
        start = max(self._borrowing(centre, neighbours), centre, key=self._objective.log_density)
        if self._objective.log_density(start) == -math.inf:
            start = self._borrowing(centre, [self.sampler.first_point(self._objective.density, rng)])
        guess = np.where(np.isin(self._variable, self.spreads), 0, UNKNOWN_SCALE)
        scale = diagonal_scale(self._objective, start, self._objective(start)[1], guess)
        return self.remeasured(maximise(self._objective, start, scale, enough=_ROUGHLY))

    def from_near(self, near: Mode) -> Mode:
        """Find the mode from that of like data, in its scale. The curvature is measured only if that fails."""
        found = maximise(self._objective, near.position, near.scale, near=_NEAR, enough=_ENOUGH)
        return found if found.converged else self.remeasured(found)

    def remeasured(self, mode: Mode) -> Mode:
        """Measure the curvature and ascend, in turn, until the ascent converges close to where it began."""
        for _ in range(_ROUNDS):
            log_density, gradient = self._objective(mode.position)
            if log_density == -math.inf:
                break
            if len(gradient) > _MOST_DENSE:
                scale = diagonal_scale(self._objective, mode.position, gradient, mode.scale)
            else:
                scale = dense_scale(self._objective, mode.position, gradient, _as_matrix(mode.scale))[0]
            mode = maximise(self._objective, mode.position, scale, near=_NEAR, enough=_ENOUGH)
            if mode.converged and mode.log_density - log_density < _MOST_GAIN:
                return mode
        return mode._replace(converged=False)

    def improved(self, mode: Mode, neighbour: Point) -> Mode:
        """Try again from a larger model's mode, whose search may have found a better hill."""
        other = maximise(self._objective, self._borrowing(mode.position, [neighbour]), mode.scale, enough=_ROUGHLY)
        return self.remeasured(other) if other.log_density > mode.log_density + _ROUGHLY else mode

    def holding(self, mode: Mode, values: Mapping[str, float]) -> Mode:
        """Move some variables to these values, and return a start whose scale keeps them there."""
        position = mode.position.copy()
        for name, value in values.items():
            position[self._variable == name] = value
        is_held = np.isin(self._variable, list(values))
        scale = mode.scale * ~is_held if mode.scale.ndim == 1 else mode.scale @ null_space(mode.scale[is_held])
        return Mode(position, -math.inf, scale, converged=False)

    def _borrowing(self, position: Floats, neighbours: Iterable[Point]) -> Floats:
        """Take the variables of the same names and shapes, the last first. A stated start and the spreads stay."""
        point = self.point_at(position)
        for neighbour in neighbours:
            for name in neighbour.keys() & point.keys() - {*self.sampler.start, *self.spreads}:
                point[name] = neighbour[name] if neighbour[name].shape == point[name].shape else point[name]
        return np.concatenate([point[name].ravel() for name in self.sampler.reals])


def modes_of(searches: Mapping[str, Search], rng: np.random.Generator) -> dict[str, Mode]:
    """Search in order, each from those before it that are most like it. Then each tries the next larger's mode."""
    modes: dict[str, Mode] = {}
    points: dict[str, Point] = {}
    for name, search in searches.items():
        own = set(search.sampler.reals)
        neighbours = sorted(points.values(), key=lambda point: -len(own ^ point.keys()))
        modes[name] = search.from_afar(neighbours, rng)
        points[name] = search.point_at(modes[name].position)
    for name, search in searches.items():
        if larger := [point for point in points.values() if point.keys() > points[name].keys()]:
            modes[name] = search.improved(modes[name], min(larger, key=len))
    return modes


def draws_around(mode: Mode, count: int, rng: np.random.Generator) -> Floats:
    """Draw positions [draw, coordinate] from Laplace's approximation."""
    scale = _as_matrix(mode.scale)
    return mode.position + rng.normal(size=(count, scale.shape[1])) @ scale.T


def _as_matrix(scale: Floats) -> Floats:
    return np.diag(scale)[:, scale > 0] if scale.ndim == 1 else scale
