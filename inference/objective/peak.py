"""A mode of the real variables, and the curvature there."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from bihrl.inference.objective.gradient import Surface
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.arrays import Floats

_ROUNDS = 8
_STEPS_PER_ROUND = 60
_NEAR_ENOUGH = 0.02  # standard errors between the point and the peak of its quadratic
_FIRST_NUDGE = 1e-5  # before anything is known of the scales
_NUDGE = 0.02  # standard errors
_MOST_SURPRISE = 4  # the factor by which the curvature may differ from the last estimate
_MOST_HALVINGS = 14


class Peak(NamedTuple):
    """Where a search ended."""

    position: Floats
    root: Floats  # [coordinate, direction]; its product with its transpose is the inverse of the curvature
    converged: bool


def towards_centre(surface: Surface, centre: Floats) -> Floats | None:
    """Return a high point on the way from `centre` out to the surface's own, or None if none has a likelihood.

    A wide prior's draws are absurd, and slow to plan for. Its centre often has no values.
    """
    best, highest = None, -math.inf
    for share in 0.5 ** np.arange(_MOST_HALVINGS, -1, -1):
        position = centre + share * (surface.position - centre)
        height = surface.height(position)
        if height > highest:
            best, highest = position, height
        elif best is not None:
            break
    return best


def find_peak(surface: Surface) -> Peak:
    """Climb from the surface's own point, which must have a likelihood, by L-BFGS.

    Each round works in coordinates in which the last curvature is the identity, as rewards come in any units.
    """
    position = surface.position
    root = _FIRST_NUDGE / _NUDGE * np.eye(len(position))
    for _ in range(_ROUNDS):
        slope = surface(position)[1]
        values, vectors = np.linalg.eigh(_curvature(surface, position, slope, root))
        root = root @ vectors / np.sqrt(np.maximum(abs(values), 1e-10 * abs(values).max() or 1))
        if np.linalg.norm(slope @ root) >= _NEAR_ENOUGH:
            position = _climb(surface, position, root)
        elif values.min() > 1 / _MOST_SURPRISE and values.max() < _MOST_SURPRISE:  # else the nudges were the wrong size
            return Peak(position, root, True)
    return Peak(position, root, False)


def _curvature(surface: Surface, position: Floats, slope: Floats, root: Floats) -> Floats:
    """Return minus the Hessian along the columns of `root`, by differences of the gradient."""
    rows = []
    for direction in root.T:
        checkpoint(0)
        for nudge in _NUDGE * (-0.3) ** np.arange(8):  # the other way, and less far, where there are no values
            height, other = surface(position + nudge * direction)
            if height > -math.inf:
                break
        rows.append((slope - other) @ root / nudge)
    return (np.array(rows) + np.transpose(rows)) / 2


def _climb(surface: Surface, position: Floats, root: Floats) -> Floats:
    start = surface.height(position)

    def loss(step: Floats) -> tuple[float, Floats]:
        checkpoint(0)
        height, slope = surface(position + root @ step)
        # The line search cannot take an infinity, but steps back from anything that is worse than its start.
        return (start - height if height > -math.inf else 1.0), -slope @ root

    settings = {"maxiter": _STEPS_PER_ROUND, "maxcor": 30, "ftol": 0, "gtol": _NEAR_ENOUGH / 4 / math.sqrt(len(root))}
    found = minimize(loss, np.zeros(len(position)), jac=True, method="L-BFGS-B", options=settings)
    return position + root @ found.x if found.fun <= 0 else position
