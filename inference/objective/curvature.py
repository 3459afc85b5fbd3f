"""The curvature of a log density, by differences of its gradient or its values (Nocedal & Wright 2006, section 8.1).

A *scale* turns steps in standard errors into steps of the position. It is a vector of standard errors, or a matrix
[coordinate, direction] whose product with its transpose is the covariance. Differences are taken over a small part of a
standard error, so each estimate of the scale starts from an earlier one.
"""

import math
from collections.abc import Callable

import numpy as np

from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.arrays import Floats, Ints

type Objective = Callable[[Floats], tuple[float, Floats]]  # a log density, which may be −inf, and its gradient

UNKNOWN_SCALE = 5e-4  # small enough for a weight on metres
_DIFFERENCE = 0.02  # standard errors
_LEAST_EIGENVALUE = 1e-10  # of the largest
_PROBES = 4
_EQUILIBRATIONS = 4


def curvature_along(objective: Objective, position: Floats, gradient: Floats, direction: Floats) -> Floats:
    """Return minus the Hessian times a `direction`, which is about one standard error long."""
    checkpoint(0)
    for share in _DIFFERENCE * (-0.3) ** np.arange(8):  # the other way, and less far, where there is no density
        log_density, other = objective(position + share * direction)
        if log_density > -math.inf:
            break
    return (gradient - other) / share


def dense_scale(objective: Objective, position: Floats, gradient: Floats, guess: Floats) -> tuple[Floats, Floats]:
    """Return the scale in which the curvature is the identity, and the curvature's eigenvalues in the scale `guess`.

    It takes a gradient for each coordinate. A negative eigenvalue counts by its size.
    """
    guess = np.diag(guess) if guess.ndim == 1 else guess
    curvature = np.array([curvature_along(objective, position, gradient, direction) for direction in guess.T]) @ guess
    return _whitened(guess, curvature)


def arrowhead_scale(
    objective: Objective, position: Floats, gradient: Floats, guess: Floats, rows: Ints
) -> tuple[Floats, Floats]:
    """Return what `dense_scale` does, where the `rows` [member, column] of coordinates are independent given the rest.

    One gradient serves a whole column (Powell & Toint 1979). A coordinate whose `guess` is 0 gets no direction.
    """
    directions, curvature = np.diag(guess), np.zeros((len(guess), len(guess)))
    for column in rows.T:
        products = guess * curvature_along(objective, position, gradient, directions[column].sum(axis=0))
        curvature[rows, column[:, None]] = products[rows]
    for at in np.setdiff1d(np.flatnonzero(guess), rows):
        curvature[at] = guess * curvature_along(objective, position, gradient, directions[at])
        curvature[rows, at] = curvature[at, rows]
    is_free = guess != 0
    return _whitened(directions[:, is_free], curvature[np.ix_(is_free, is_free)])


def _whitened(guess: Floats, curvature: Floats) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    return guess @ vectors / np.sqrt(_bounded_below(abs(values))), values


def whitening(curvature: Floats) -> Floats:
    """Return the scale of a known curvature, whose coordinates may have any units."""
    unit = _bounded_below(np.sqrt(np.diag(curvature))) ** -1
    values, vectors = np.linalg.eigh(curvature * np.outer(unit, unit))
    return unit[:, None] * vectors / np.sqrt(_bounded_below(values))


def diagonal_scale(objective: Objective, position: Floats, gradient: Floats, guess: Floats) -> Floats:
    """Return rough standard errors, from 16 gradients however many coordinates there are.

    They give each row of the scaled Hessian the norm 1: stochastic equilibration (Bradley & Murray 2011).
    """
    rng = np.random.default_rng(0)
    scale = guess
    for signs in rng.choice([-1.0, 1.0], (_EQUILIBRATIONS, _PROBES, len(position))):
        products = scale * np.array([curvature_along(objective, position, gradient, scale * row) for row in signs])
        scale = scale / np.sqrt(_bounded_below(np.sqrt((products**2).mean(axis=0))))
    return scale


def central_differences(evaluate: Callable[[Floats], Floats], steps: Floats) -> tuple[Floats, Floats]:
    """Return the first and second differences of some values, [value, step] and [value, step, step].

    `evaluate` takes an offset, such as a row of `steps`.
    """
    centre = evaluate(np.zeros(steps.shape[1]))
    first, second = np.empty((len(centre), len(steps))), np.empty((len(centre), len(steps), len(steps)))
    for i, step in enumerate(steps):
        checkpoint(0)
        ahead, behind = evaluate(step), evaluate(-step)
        first[:, i], second[:, i, i] = (ahead - behind) / 2, ahead + behind - 2 * centre
        for j in range(i):
            along_both = evaluate(step + steps[j]) + evaluate(-step - steps[j]) - 2 * centre
            second[:, i, j] = second[:, j, i] = (along_both - second[:, i, i] - second[:, j, j]) / 2
    return first, second


def covariance_of(hessian: Floats, least_curvature: float) -> Floats:
    """Return minus the inverse of each Hessian [..., axis, axis], after raising its curvatures to a least one."""
    curvatures, vectors = np.linalg.eigh(-hessian)
    return vectors / np.maximum(curvatures, least_curvature)[..., None, :] @ vectors.mT


def _bounded_below(sizes: Floats) -> Floats:
    return np.maximum(sizes, _LEAST_EIGENVALUE * sizes.max() or 1)
