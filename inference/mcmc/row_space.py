"""The axes on which a population's rows and its shared reals lie, and the `Expansion` along them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from bihrl.inference.mcmc.coordinates import NUDGE, Coordinates, replaced
from bihrl.inference.mcmc.expansion import NO_ROW, Expansion, Rows
from bihrl.inference.mcmc.populations import Population
from bihrl.inference.objective.curvature import central_differences, covariance_of
from bihrl.inference.objective.density import Density, Point
from bihrl.model.kernels.simd.codegen import BYTES
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.arrays import Bools, Floats, Ints

_STEP = 0.5  # of a difference, in standard deviations
_EDGE = 1e-9  # a difference may step past a probability of 0 or 1
_LEAST_CURVATURE = _STEP**2 / 2  # over a step; less would be at odds with those deviations


@dataclass(frozen=True)
class RowSpace:
    """A population's free columns, and the `shared` reals. The first `n_planned` of those are no hyperparameters.

    Planned `probabilities` are taken on their own scale, in which the likelihood of a lapse is nearest to quadratic.
    """

    population: Population
    discrete: Ints
    real: Ints
    shared: Coordinates
    probabilities: Ints  # among those
    n_planned: int

    @property
    def n_levels(self) -> Ints:
        """Of each discrete column."""
        return self.population.n_levels[self.discrete]

    def read_shared(self, point: Point) -> Floats:
        """Return the position on the shared axes."""
        position = self.shared.read(point)
        position[self.probabilities] = expit(position[self.probabilities])
        return position

    def shifted(self, point: Point, offset: Floats) -> Point:
        """Return `point` moved along the shared axes. What has no offset keeps its bits, and so its known scores."""
        position, at = self.shared.read(point), self.probabilities[offset[self.probabilities] != 0]
        moved = logit((expit(position[at]) + offset[at]).clip(_EDGE, 1 - _EDGE))
        return self.shared.write(replaced(position + offset, at, moved), point)

    def split(self, rows: Floats) -> tuple[np.ndarray, np.ndarray]:
        """Return the levels and the real entries of `rows` [member, column], as `Rows` holds them."""
        levels = rows[:, self.discrete] - self.population.lowest[self.discrete]
        return levels.astype(np.int8), rows[:, self.real].astype(np.float32)

    def joined(self, present: Floats, levels: Ints, reals: Floats) -> Floats:
        """Return whole rows, whose other columns are as at `present`."""
        rows = present.copy()
        rows[:, self.discrete], rows[:, self.real] = self.population.lowest[self.discrete] + levels, reals
        return rows

    def neighbours(self, rng: np.random.Generator, levels: Ints) -> Ints:
        """Change one entry at random in each row of `levels` [..., discrete column]."""
        n_levels = self.n_levels
        is_changed = rng.integers(len(n_levels), size=levels.shape[:-1])[..., None] == np.arange(len(n_levels))
        return ((levels + is_changed * rng.integers(1, n_levels, levels.shape)) % n_levels).astype(levels.dtype)

    def expand(self, density: Density, point: Point, rows: Rows, is_row: Bools, spreads: Floats) -> Expansion:
        """Expand about `rows`, and what is shared at `point`, by differences over part of `spreads` [member, axis]."""
        population, present = self.population, self.population.read(point)
        n_own, n_axes, steps = len(self.real), spreads.shape[1], steps_for(spreads)
        n_first = n_own + self.n_planned

        def evaluate(row: int, n_steps: Floats) -> Floats:
            """Return the log prior and the log-likelihood, [2, member]."""
            checkpoint(0)
            offsets = n_steps * steps
            moved = self.joined(present, rows.levels[:, row], rows.reals[:, row] + offsets[:, :n_own])
            at = self.shifted(point, offsets[0, n_own:]) | population.values_of(moved, point)
            return np.array([population.log_priors(at)[0], population.log_likelihoods(density, at)[:-1]])

        def smoothed(n_steps: Floats) -> Floats:
            """Average the best row's log-likelihood over its own reals' spread, as their skew adds up over members."""
            aside = (np.arange(n_axes) < n_own) / _STEP
            return (evaluate(0, n_steps + aside)[1] + evaluate(0, n_steps - aside)[1]) / 2

        def own_gradient(n_steps: Floats) -> Floats:
            """Return the central differences of the best row's log density, [own axis, member]."""
            sides = [evaluate(0, n_steps + step) - evaluate(0, n_steps - step) for step in np.eye(n_own, n_axes)]
            return np.reshape(sides, (n_own, 2, population.size)).sum(axis=1) / 2

        stencil = np.eye(1 + n_axes, n_axes, -1)  # no step, and then one along each axis
        values = np.array([[evaluate(row, each) for each in stencil] for row in range(is_row.shape[1])])
        log_prior, log_likelihood = values.transpose(2, 3, 0, 1)  # each [member, row, stencil]
        with np.errstate(invalid="ignore"):
            log_density = log_prior + log_likelihood
            gradient, hessian = central_differences(smoothed, np.eye(n_first, n_axes))
            forward = log_likelihood[..., 1 : 1 + n_first] - log_likelihood[..., :1]
            by_likelihood = gradient[:, None] + forward - forward[:, :1]
            by_density = log_density[..., 1:] - log_density[..., :1]
            across = [own_gradient(step) - own_gradient(-step) for step in stencil[1:]]
            mixed = np.reshape(across, (n_axes, n_own, population.size)).T / 2
        first, to_whole_lanes = steps[:, :n_first], [(0, 0), (0, 0), (0, -is_row.shape[1] % (BYTES // 4))]
        found = [
            self.read_shared(point),
            np.where(is_row & np.isfinite(log_density[..., 0]), log_density[..., 0], NO_ROW),
            np.pad(_finite(by_density / steps[:, None]).mT.astype(np.float32), to_whole_lanes),
            _finite(log_likelihood[..., 0]),
            _finite(by_likelihood / first[:, None]).astype(np.float32),
            _finite(hessian / first[:, None] / first[:, :, None]),
            _regression(_finite(mixed)) * steps[:, :n_own, None] / steps[:, None, n_own:],
        ]
        return Expansion(rows, *map(np.ascontiguousarray, found))


def hamming_distances(table: Ints, levels: Ints, weights: Floats | None = None) -> Floats:
    """Count the entries in which a `table` [member, row, column] differs from `levels`, or sum their `weights`."""
    weights = np.ones(table.shape[2]) if weights is None else weights
    return (table != levels[:, None]).astype(np.float32) @ weights.astype(np.float32)


def steps_for(spreads: Floats) -> Floats:
    """Return the steps of differences along axes that have these standard deviations."""
    return _STEP * np.where(spreads > 0, spreads, NUDGE)


def _regression(hessian: Floats) -> Floats:
    """Return how the maximum over the own axes moves with the others, given the Hessian's rows [member, own, axis]."""
    own, mixed = np.split(hessian, [hessian.shape[1]], axis=2)
    return covariance_of(own, _LEAST_CURVATURE) @ mixed


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0)
