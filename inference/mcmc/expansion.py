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

    def offsets(self, own: Floats, shared: Floats) -> Floats:
        """Return [member, axis], for offsets from the origin of the `shared` axes, and from there of the `own`."""
        offsets = np.empty((len(own), self.gradient.shape[1]))
        offsets[:, : own.shape[1]], offsets[:, own.shape[1] :] = own + self.regression @ shared, shared
        return offsets


@kernel
def log_densities(expansion: Expansion, offsets: Floats) -> Floats:
    """Return [member, row], at some `offsets`."""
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
def choose_rows(expansion: Expansion, offsets: Floats, noise: Floats) -> tuple[Ints, float, float]:
    """Give each member the row with the largest `log_densities` + `noise`.

    Return those, the log of their softmax probability, and their log-likelihood.
    """
    scores = log_densities(expansion, offsets)
    chosen, log_share, log_likelihood = np.zeros(len(scores), np.int64), 0.0, 0.0
    padded = np.full(scores.shape[1] + WIDTH, -np.inf)
    for member in range(len(scores)):
        top = best = -np.inf
        for row in range(scores.shape[1]):
            padded[row] = score = scores[member, row]
            top = max(top, score)
            if score + noise[member, row] > best:
                chosen[member], best = row, score + noise[member, row]
        log_share += padded[chosen[member]] - top - math.log(_sum_of_odds(padded, top))
        log_likelihood += _log_likelihood(expansion, offsets, member, chosen[member])
    return chosen, log_share, log_likelihood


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
        found += expansion.likelihood_gradient[member, row, axis] * offsets[member, axis]
        for other in axes:
            found += expansion.hessian[member, axis, other] * offsets[member, axis] * offsets[member, other] / 2
    return found
