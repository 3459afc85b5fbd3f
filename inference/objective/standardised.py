"""Coordinates in which a posterior is nearly standard normal, even where its prior has unknown standard deviations.

Such a prior makes a funnel, which has no mode. But given the sds, Laplace's approximation to the rest is known, so the
rest can be standardised by it: a partly non-centred form (Papaspiliopoulos, Roberts & Sköld 2007; Kleppe 2019). In
those coordinates, the mode is that of the sds with the rest integrated out by Laplace's method.
"""

import math
from functools import cached_property

import numpy as np

from bihrl.inference.objective.curvature import UNKNOWN_SCALE, Objective, arrowhead_scale, dense_scale
from bihrl.inference.objective.hierarchy import Hierarchy
from bihrl.inference.objective.optimiser import Mode, find_mode, find_mode_diagonally, maximise
from bihrl.model.runtime.limits import require_memory
from bihrl.model.support.arrays import Floats

_FEW = 300  # coordinates, whose curvature is cheap to measure again and again
_ROUNDS = 6
_SETTLED = 0.05  # the change in a log sd that calls for no new measurement
_SETTLED_AMONG_MANY = 1.5
_ROUGHLY = 0.5  # nats
_FIRST_SCALE = 0.1  # of the sds' parents
_COPIES = 7  # of the curvature that are held at once


class Standardised:
    """A change of coordinates around a mode. Without blocks, the position is ``mode.position + mode.scale @ z``.

    With them, the first columns of the scale move the sds' parents alone. Along each other column, the likelihood is
    taken to be quadratic, so that its mean and precision follow the sds.
    """

    def __init__(self, hierarchy: Hierarchy, mode: Mode) -> None:
        self.mode = mode
        self._hierarchy = hierarchy
        self._n_parents = len(hierarchy.parents)
        self.scale_of_parents = mode.scale[hierarchy.parents, : self._n_parents]
        self._log_sds = hierarchy.log_sds(mode.position)[0]
        # [block, column]: the share of the precision that each block's prior gives, and minus that prior's gradient
        self._shares, self._pulls = np.zeros((2, len(hierarchy.blocks), len(mode.position)))
        for at, block in enumerate(hierarchy.blocks):
            precision, rows = math.exp(-2 * self._log_sds[at]), block.less_mean(mode.scale)
            self._shares[at] = precision * np.linalg.norm(rows, axis=0) ** 2
            self._pulls[at] = precision * (block.less_mean(mode.position) - block.mean) @ rows
        self._shares /= np.maximum(self._shares.sum(axis=0), 1) + 1e-9

    def position(self, z: Floats) -> tuple[Floats, float]:
        """Return a position, and the log Jacobian there, up to a constant."""
        mean, precision, _ = self._given_sds(z)
        return self._moved(mean + z / np.sqrt(precision)), -np.log(precision).sum() / 2

    def coordinates(self, position: Floats) -> Floats:
        """Undo `position`."""
        steps = self._inverse @ (position - self.mode.position)
        mean, precision, _ = self._given_sds(steps)
        return (steps - mean) * np.sqrt(precision)

    def evaluate(self, objective: Objective, z: Floats) -> tuple[float, Floats]:
        """Return an objective's log density in these coordinates, and its gradient."""
        mean, precision, by_parent = self._given_sds(z)
        if not np.isfinite(mean + precision).all():
            return -math.inf, np.zeros(len(z))
        deviation = z / np.sqrt(precision)
        log_density, gradient = objective(self._moved(mean + deviation))
        by_step = gradient @ self.mode.scale
        by_precision = -(by_step * (mean + deviation / 2) + 0.5) / precision
        by_z = by_step / np.sqrt(precision)
        by_z[: self._n_parents] += (self._shares @ by_precision - self._pulls @ (by_step / precision)) @ by_parent
        return log_density - np.log(precision).sum() / 2, by_z

    def recentred(self, z: Floats) -> tuple[Floats, Floats]:
        """Return the position of `z`, and the scale there."""
        return self.position(z)[0], self.mode.scale / np.sqrt(self._given_sds(z)[1])

    @cached_property
    def _inverse(self) -> Floats:
        return np.linalg.inv(self.mode.scale)

    def _moved(self, steps: Floats) -> Floats:
        return self.mode.position + self.mode.scale @ steps

    def _given_sds(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each column's mean and precision, and [block, parent] how fast the priors' precisions grow with z."""
        of_parents = self.mode.scale[:, : self._n_parents]
        log_sds, derivatives = self._hierarchy.log_sds(self.mode.position + of_parents @ z[: self._n_parents])
        rows = self._hierarchy.parents[[block.parent for block in self._hierarchy.blocks]]
        with np.errstate(all="ignore"):
            growth = np.exp(-2 * (log_sds - self._log_sds))
            precision = 1 + (growth - 1) @ self._shares
            by_parent = -2 * (growth * derivatives)[:, None] * of_parents[rows]
            return -(growth - 1) @ self._pulls / precision, precision, by_parent


def marginal_mode(objective: Objective, hierarchy: Hierarchy, start: Floats) -> Mode:
    """Find the mode of the sds, that of the rest given them, and a scale for `Standardised`.

    Among many coordinates the curvature is measured once, unless the sds then change several times over.
    """
    size = len(start)
    if size <= _FEW and not hierarchy.blocks:
        return find_mode(objective, start)
    require_memory(_COPIES * 8 * size**2, f"the curvature in {size:,} variables", "use fewer")
    rough = rough_mode(objective, hierarchy, start)
    position, guess = rough.position, rough.scale
    for _ in range(_ROUNDS):
        gradient = objective(position)[1]
        if guess.ndim == 1:
            basis, curvatures = arrowhead_scale(objective, position, gradient, guess / 4, hierarchy.rows)
        else:
            basis, curvatures = dense_scale(objective, position, gradient, guess / 4)
        given_sds = maximise(objective, position, basis)
        scale = np.column_stack(
            [_FIRST_SCALE * np.eye(size)[:, hierarchy.parents], _rotated(basis, hierarchy, position)]
        )
        mode = _over_sds(objective, hierarchy, given_sds._replace(scale=scale)) if hierarchy.blocks else given_sds
        change = abs(hierarchy.log_sds(mode.position)[0] - hierarchy.log_sds(position)[0]).max(initial=0)
        if mode.converged and curvatures.min() > 0 and change < (_SETTLED if size <= _FEW else _SETTLED_AMONG_MANY):
            return mode
        position, guess = mode.position, mode.scale[:, len(hierarchy.parents) :]
    return mode._replace(converged=False)


def rough_mode(objective: Objective, hierarchy: Hierarchy, start: Floats) -> Mode:
    """Come near the mode given the sds, without measuring the whole curvature."""
    is_parent = np.isin(np.arange(len(start)), hierarchy.parents)
    return find_mode_diagonally(objective, start, np.where(is_parent, 0.0, UNKNOWN_SCALE), enough=_ROUGHLY)


def _rotated(basis: Floats, hierarchy: Hierarchy, position: Floats) -> Floats:
    """Turn a scale so that the precision of the blocks' priors is diagonal in it too."""
    if not hierarchy.blocks:
        return basis
    sds = np.exp(hierarchy.log_sds(position)[0])
    rows = np.concatenate([block.less_mean(basis) / sd for block, sd in zip(hierarchy.blocks, sds, strict=True)])
    return basis @ np.linalg.eigh(rows.T @ rows)[1]


def _over_sds(objective: Objective, hierarchy: Hierarchy, given_sds: Mode) -> Mode:
    """Move from the mode given the sds to their own, and measure their curvature there."""
    standardised = Standardised(hierarchy, given_sds)
    size, n_parents = len(given_sds.position), len(hierarchy.parents)

    def in_z(z: Floats) -> tuple[float, Floats]:
        return standardised.evaluate(objective, z)

    found = maximise(in_z, np.zeros(size), np.ones(size))
    of_parents, curvatures = dense_scale(in_z, found.position, in_z(found.position)[1], np.eye(size, n_parents))
    position, scale = standardised.recentred(found.position)
    scale[:, :n_parents] = scale @ of_parents
    return Mode(position, found.log_density, scale, found.converged and bool(curvatures.min() > 0))
