"""A cheap stand-in for each member's log density: its Taylor expansion about each of the member's likeliest rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bihrl.inference.mcmc.coordinates import NUDGE
from bihrl.inference.mcmc.populations import Population
from bihrl.inference.mcmc.steps.random_walk import Block
from bihrl.inference.objective.curvature import central_differences, covariance_of
from bihrl.inference.objective.density import Density, Point
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.arrays import Bools, Floats, Ints

NO_ROW = -1e30  # in place of a log density; finite, so that a member with no row at all gets even weights
_STEP = 0.5  # of a difference, in standard deviations
_LEAST_CURVATURE = _STEP**2 / 2  # over a step; less would be at odds with those deviations


class Rows(NamedTuple):
    """Some rows for each member, in types that keep a checkpoint small."""

    levels: Ints  # [member, row, discrete column], counted from the lowest
    reals: Floats  # [member, row, real column]


class Expansion(NamedTuple):
    """Its *axes* are a member's real columns and then the shared ones. The first few bear on the likelihood.

    The log density is taken as linear, which is exact for the odds of an indicator in the logit of its rate. The
    likelihood also has a curvature, which a member's rows share.
    """

    rows: Rows
    origin: Floats  # [shared axis]
    log_density: Floats  # [member, row], or `NO_ROW`
    gradient: Floats  # [member, row, axis]
    log_likelihood: Floats  # [member, row]
    likelihood_gradient: Floats  # [member, row, first few axes]
    hessian: Floats  # [member, first few axes, first few axes]
    regression: Floats  # [member, real column, shared axis], how a member's likeliest reals follow the shared ones

    def offsets(self, own: Floats, shared: Floats) -> Floats:
        """Return [member, axis], for offsets from the origin of the `shared` axes, and from there of the `own`."""
        offsets = np.empty((len(own), self.gradient.shape[2]))
        offsets[:, : own.shape[1]], offsets[:, own.shape[1] :] = own + self.regression @ shared, shared
        return offsets

    def log_densities(self, offsets: Floats) -> Floats:
        """Return [member, row], at some `offsets`."""
        return self.log_density + np.matvec(self.gradient, offsets.astype(self.gradient.dtype))

    def total_log_likelihood(self, row: Ints, offsets: Floats) -> float:
        """Sum the log-likelihood of one `row` [member] each."""
        at, offsets = (np.arange(len(row)), row), offsets[:, : self.hessian.shape[1]]
        mean_gradient = self.likelihood_gradient[at] + np.matvec(self.hessian, offsets) / 2
        return float(self.log_likelihood[at].sum() + np.vdot(mean_gradient, offsets))


@dataclass(frozen=True)
class RowSpace:
    """A population's free columns, and the `shared` reals. The first `n_planned` of those are no hyperparameters."""

    population: Population
    discrete: Ints
    real: Ints
    shared: Block
    n_planned: int

    @property
    def n_levels(self) -> Ints:
        """Of each discrete column."""
        return self.population.n_levels[self.discrete]

    def split(self, rows: Floats) -> tuple[np.ndarray, np.ndarray]:
        """Return the levels and the real entries of `rows` [member, column], as `Rows` holds them."""
        levels = rows[:, self.discrete] - self.population.lowest[self.discrete]
        return levels.astype(np.int8), rows[:, self.real].astype(np.float32)

    def joined(self, present: Floats, levels: Ints, reals: Floats) -> Floats:
        """Return whole rows, whose other columns are as at `present`."""
        rows = present.copy()
        rows[:, self.discrete], rows[:, self.real] = self.population.lowest[self.discrete] + levels, reals
        return rows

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
            at = self.shared.shifted(point, offsets[:1, n_own:])[0] | population.values_of(moved, point)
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
        first = steps[:, :n_first]
        return Expansion(
            rows,
            self.shared.read(point)[0],
            np.where(is_row & np.isfinite(log_density[..., 0]), log_density[..., 0], NO_ROW),
            _finite(by_density / steps[:, None]).astype(np.float32),
            _finite(log_likelihood[..., 0]),
            _finite(by_likelihood / first[:, None]).astype(np.float32),
            _finite(hessian / first[:, None] / first[:, :, None]),
            _regression(_finite(mixed)) * steps[:, :n_own, None] / steps[:, None, n_own:],
        )


def steps_for(spreads: Floats) -> Floats:
    """Return the steps of differences along axes that have these standard deviations."""
    return _STEP * np.where(spreads > 0, spreads, NUDGE)


def _regression(hessian: Floats) -> Floats:
    """Return how the maximum over the own axes moves with the others, given the Hessian's rows [member, own, axis]."""
    own, mixed = np.split(hessian, [hessian.shape[1]], axis=2)
    return covariance_of(own, _LEAST_CURVATURE) @ mixed


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0)
