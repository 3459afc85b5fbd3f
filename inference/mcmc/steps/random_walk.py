"""Random-walk Metropolis on real variables, for one agent or for all the members of a population at once."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from bihrl.inference.mcmc.coordinates import Coordinates
from bihrl.inference.mcmc.populations import Population
from bihrl.inference.mcmc.steps.step import Info, Tuning
from bihrl.inference.objective.density import Density, Point
from bihrl.model.kernels.compilation import kernel
from bihrl.model.support.arrays import Bools, Floats, Ints

TUNING_DRAWS = 300
_BEST_ACCEPTANCE, _BEST_SCALE = 0.3, 2.3  # for these steps on one standard normal variable
_HUMP = 0.95  # where the two humps of a step's density lie, in its standard deviations
_SHRINKAGE = 5  # draws' worth of belief that the variables are uncorrelated
_WINDOWS, _LEAST_WINDOW = 3, 20


class Block(NamedTuple):
    """Real coordinates that are updated together, as a table [member, axis]. What is shared is a single member.

    Several coordinates may have one place in the table. They then move by the same amount.

    Shared `probabilities` move on the arcsine scale, and not in their logits. Where a lapse or a rate may be near 0,
    its logit has a long tail, and trades off against the other variables along a curve.
    """

    coordinates: Coordinates
    place: Ints  # [coordinate], flat
    shape: tuple[int, int]
    probabilities: Ints  # among the coordinates

    @classmethod
    def of_shared(cls, coordinates: Coordinates, axis: Ints, probabilities: Iterable[str]) -> Self:
        """Take the coordinates that have an `axis` of 0 or more, and number their axes in that order."""
        axes, place = np.unique(axis[axis >= 0], return_inverse=True)
        kept = coordinates.subset(axis >= 0)
        return cls(kept, place, (1, len(axes)), np.flatnonzero(kept.belong_to(probabilities)))

    @classmethod
    def of_members(cls, population: Population, columns: Ints) -> Self:
        """Take some columns of a population."""
        index = population.index[:, columns]
        coordinates = population.coordinates.subset(np.isin(np.arange(population.index.size), index))
        return cls(coordinates, np.argsort(index, axis=None), (population.size, index.shape[1]), np.zeros(0, np.int64))

    def read(self, point: Point) -> Floats:
        """Return the mean in each place."""
        position = self.coordinates.read(point)
        position[self.probabilities] = _angle(position[self.probabilities])
        return (np.bincount(self.place, position) / np.bincount(self.place)).reshape(self.shape)

    def shifted(self, point: Point, offset: Floats) -> tuple[Point, float]:
        """Return `point` moved by an `offset` [member, axis], and the log Jacobian. Out of bounds, that is −inf."""
        moved, log_jacobian = _shift(self.coordinates.read(point), offset.ravel()[self.place], self.probabilities)
        return point if log_jacobian == -np.inf else self.coordinates.write(moved, point), log_jacobian


@kernel
def _shift(position: Floats, steps: Floats, probabilities: Ints) -> tuple[Floats, float]:
    moved, log_jacobian = position + steps, 0.0
    for at in probabilities:
        if steps[at] != 0:
            angle = _angle(position[at]) + steps[at]
            if np.abs(angle) >= np.pi:
                return position, -np.inf
            moved[at] = 2 * math.asinh(math.tan(angle / 2))
            log_jacobian += math.log(math.cosh(moved[at] / 2) / math.cosh(position[at] / 2))
    return moved, log_jacobian


@kernel
def _angle(logit: Any) -> Any:
    """Return 4 arcsin √p − π, which is as steep as the logit at p = ½."""
    return 2 * np.arctan(np.sinh(logit / 2))


class Directions(NamedTuple):
    """A random walk's proposal: steps along each column of a Cholesky factor of the posterior's covariance.

    The factor is lower triangular, so a step along a later axis leaves the earlier ones alone.
    """

    factor: Floats  # [member, axis, direction]
    log_scales: Floats  # [member, direction]
    window: Floats  # [draw, member, axis], the tuning draws since the factor was last estimated

    @classmethod
    def untuned(cls, block: Block) -> Self:
        """Take unit steps along the axes."""
        n_members, n_axes = block.shape
        return cls(np.tile(np.eye(n_axes), (n_members, 1, 1)), np.zeros(block.shape), np.zeros((0, *block.shape)))

    @classmethod
    def of_covariance(cls, covariance: Floats) -> Self:
        """Suit a normal distribution, [member, axis, axis]."""
        shape = covariance.shape[:2]
        return cls(np.linalg.cholesky(covariance), np.full(shape, np.log(_BEST_SCALE)), np.zeros((0, *shape)))

    def taken(self, order: Ints) -> "Directions":
        """List the directions in some order, with any repeats."""
        return Directions(self.factor[:, :, order], self.log_scales[:, order], self.window)

    def scaled(self, position: Floats, is_accepted: Bools, aim: float = _BEST_ACCEPTANCE) -> "Directions":
        """Scale the steps by Robbins–Monro, towards the rate of acceptance `aim`."""
        log_scales = self.log_scales + (is_accepted - aim).sum(axis=0) / np.sqrt(1 + len(self.window))
        return Directions(self.factor, log_scales, np.concatenate([self.window, position[None]]))

    def adapted(self, position: Floats, is_accepted: Bools, tuning: Tuning) -> "Directions":
        """Scale the steps, and estimate the covariance at the end of each window."""
        _, log_scales, window = self.scaled(position, is_accepted)
        length = max(tuning.length // (_WINDOWS + 1), _LEAST_WINDOW)
        if len(window) < length or tuning.draw >= _WINDOWS * length:
            return Directions(self.factor, log_scales, window)
        recent = window[len(window) // 3 :]  # the chain may still have been arriving
        has_varied = np.ptp(recent, axis=0).all(axis=1)
        offsets = (recent - recent.mean(axis=0))[:, has_varied].transpose(1, 0, 2)
        covariance = offsets.mT @ offsets / (len(recent) - 1)
        n_axes = position.shape[1]
        trust = len(recent) / (len(recent) + _SHRINKAGE + n_axes)
        factor = self.factor.copy()
        factor[has_varied] = np.linalg.cholesky(covariance * np.where(np.eye(n_axes), 1, trust))
        log_scales[has_varied] = np.log(_BEST_SCALE)
        return Directions(factor, log_scales, window[:0])


def walk(
    rng: np.random.Generator,
    log_density: Callable[[Point], Floats | float],
    point: Point,
    block: Block,
    directions: Directions,
    n_sweeps: int,
    *,
    is_reversible: bool = False,
) -> tuple[Point, Floats, Bools]:
    """Step along each direction in turn. Each member accepts by itself, under its own entry of `log_density`.

    A step is seldom short, which mixes half as fast again as a normal one (Yang & Rodríguez 2013, "Bactrian"). Return
    the point, its log density, and which steps were accepted, [sweep, member, direction]. A walk that `is_reversible`
    takes the directions backwards half the time.
    """
    shape = n_sweeps, *directions.log_scales.shape
    sign, spread = rng.standard_normal((2, *shape))
    lengths = (np.copysign(_HUMP, sign) + (1 - _HUMP**2) ** 0.5 * spread) * np.exp(directions.log_scales)
    slacks = rng.standard_exponential(shape)
    is_accepted = np.zeros(shape, bool)
    logp = np.atleast_1d(log_density(point))
    order = list(np.ndindex(n_sweeps, shape[2]))
    for sweep, direction in order[::-1] if is_reversible and rng.random() < 0.5 else order:
        offset = lengths[sweep, :, direction, None] * directions.factor[:, :, direction]
        moved, log_jacobian = block.shifted(point, offset)
        if log_jacobian == -np.inf:
            continue
        proposed = log_density(moved)
        is_accepted[sweep, :, direction] = accepts = proposed + log_jacobian + slacks[sweep, :, direction] > logp
        if n_accepted := np.count_nonzero(accepts):
            point = moved if n_accepted == len(accepts) else block.shifted(point, offset * accepts[:, None])[0]
            logp = np.where(accepts, proposed, logp)
    return point, logp, is_accepted


@dataclass(frozen=True)
class RandomWalk:
    """Moves on one block: of shared variables, or of the members of a `population`."""

    block: Block
    population: Population | None = None
    n_sweeps: int = 2

    def init(self, point: Point) -> Directions:
        """Take unit steps along the axes."""
        return Directions.untuned(self.block)

    def step(
        self, rng: np.random.Generator, density: Density, point: Point, directions: Directions
    ) -> tuple[Point, Info]:
        """Sweep over the directions."""
        log_density = partial(self.population.log_densities, density) if self.population else density
        point, logp, is_accepted = walk(rng, log_density, point, self.block, directions, self.n_sweeps)
        if self.population:
            self.population.require_independence(density, point, logp)
        return point, Info({"accepted": is_accepted.mean()}, is_accepted)

    def adapt(
        self,
        rng: np.random.Generator,
        density: Density,
        point: Point,
        directions: Directions,
        info: Info,
        tuning: Tuning,
    ) -> tuple[Point, Directions]:
        """Fit the directions to the draws."""
        return point, directions.adapted(self.block.read(point), info.outcomes, tuning)
