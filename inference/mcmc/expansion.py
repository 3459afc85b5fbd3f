"""A cheap stand-in for each member's log density: its Taylor expansion about each of the member's likeliest rows.

A draw evaluates it dozens of times, so that is compiled.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import inner_loop, kernel
from bihrl.model.kernels.simd.elementary import exp
from bihrl.model.kernels.simd.lanes import WIDTH, filled, lane, load, store, width_of
from bihrl.model.support.arrays import Floats, Ints

NO_ROW = -1e30  # in place of a log density; finite, so that a member with no row at all gets even weights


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
    gradient: NDArray[np.float32]  # [member, axis, row], with rows added to fill whole lanes
    log_likelihood: Floats  # [member, row]
    likelihood_gradient: NDArray[np.float32]  # [member, row, first few axes]
    hessian: Floats  # [member, first few axes, first few axes]
    regression: Floats  # [member, real column, shared axis], how a member's likeliest reals follow the shared ones


class Anchor(NamedTuple):
    """Where a walk began, and what it holds still, so that the members' rows are a function of the shared axes."""

    rows: Floats  # [member, column], whole
    discrete: Ints  # the columns that `Rows` holds
    real: Ints
    nearest: Ints  # [member], the row of the expansion that stands for its own
    shared: Floats  # [shared axis], from the origin
    residuals: Floats  # [member, real column], from the regression
    noise: Floats  # [member, row], Gumbel


@kernel
def offsets_of(expansion: Expansion, residuals: Floats, shared: Floats) -> Floats:
    """Return [member, axis], with the `shared` axes so far from the origin, and the reals from their regression."""
    n_members, n_own = residuals.shape
    offsets = np.empty((n_members, n_own + len(shared)))
    for member in range(n_members):
        for column in range(n_own):
            offsets[member, column] = residuals[member, column] + _regressed(expansion, member, column, shared)
        for axis in range(len(shared)):
            offsets[member, n_own + axis] = shared[axis]
    return offsets


@kernel
def log_densities(expansion: Expansion, offsets: Floats) -> Floats:
    """Return [member, row]."""
    found, (n_members, n_axes, n_lanes) = expansion.log_density.copy(), expansion.gradient.shape
    change = np.empty(n_lanes, np.float32)
    for member in range(n_members):
        for first in range(0, n_lanes, width_of(change)):
            total = filled(change, 0)
            for axis in range(n_axes):
                total += load(expansion.gradient, (member * n_axes + axis) * n_lanes + first) * offsets[member, axis]
            store(change, first, total)
        for row in range(found.shape[1]):
            found[member, row] += change[row]
    return found


@kernel
def carry_rows(expansion: Expansion, anchor: Anchor, shared: Floats) -> tuple[Floats, float, float]:
    """Give each member the row with the largest `log_densities` + noise.

    Return the whole rows, the log of their softmax probability, and their log-likelihood.
    """
    offsets = offsets_of(expansion, anchor.residuals, shared)
    scores = log_densities(expansion, offsets)
    rows, travelled = anchor.rows.copy(), shared - anchor.shared
    padded = np.full(scores.shape[1] + WIDTH, -np.inf)
    log_share = log_likelihood = 0.0
    for member in range(len(scores)):
        chosen, top, best = 0, -np.inf, -np.inf
        for row in range(scores.shape[1]):
            padded[row] = score = scores[member, row]
            top = max(top, score)
            if score + anchor.noise[member, row] > best:
                chosen, best = row, score + anchor.noise[member, row]
        log_share += padded[chosen] - top - math.log(_sum_of_odds(padded, top))
        log_likelihood += _log_likelihood(expansion, offsets[member], member, chosen)
        _move_row(expansion, anchor, travelled, member, chosen, rows)
    return rows, log_share, log_likelihood


@inner_loop
def _regressed(expansion: Expansion, member: int, column: int, shared: Floats) -> float:
    found = 0.0
    for axis in range(len(shared)):
        found += expansion.regression[member, column, axis] * shared[axis]
    return found


@inner_loop
def _move_row(expansion: Expansion, anchor: Anchor, travelled: Floats, member: int, chosen: int, rows: Floats) -> None:
    """Add differences, so that what does not move keeps its bits, and so its known scores."""
    (levels, reals), nearest = expansion.rows, anchor.nearest[member]
    for at, column in enumerate(anchor.discrete):
        rows[member, column] += levels[member, chosen, at] - levels[member, nearest, at]
    for at, column in enumerate(anchor.real):
        between_rows = np.float64(reals[member, chosen, at]) - reals[member, nearest, at]
        rows[member, column] += between_rows + _regressed(expansion, member, at, travelled)


@inner_loop
def _sum_of_odds(padded: Floats, top: float) -> float:
    odds, total = filled(padded, 0), 0.0
    for at in range(0, len(padded) - WIDTH, WIDTH):
        odds += exp(load(padded, at) - top)
    for k in range(WIDTH):
        total += lane(odds, k)
    return total


@inner_loop
def _log_likelihood(expansion: Expansion, offsets: Floats, member: int, row: int) -> float:
    found, axes = expansion.log_likelihood[member, row], range(expansion.hessian.shape[1])
    for axis in axes:
        found += expansion.likelihood_gradient[member, row, axis] * offsets[axis]
        for other in axes:
            found += expansion.hessian[member, axis, other] * offsets[axis] * offsets[other] / 2
    return found
