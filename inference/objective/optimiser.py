"""The mode of any log density that has a gradient, by SciPy's L-BFGS in coordinates that its curvature scales."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from bihrl.inference.objective.curvature import UNKNOWN_SCALE, Objective, dense_scale, diagonal_scale
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.arrays import Floats

_ROUNDS = 8
_ITERATIONS = 60  # in a round, unless the scale is diagonal
_DIAGONAL_ITERATIONS = 250
_NEAR_ENOUGH = 0.02  # standard errors from the mode
_MOST_SURPRISE = 4  # the factor by which the curvature may differ from the last estimate
_PATIENCE = 3  # iterations
_MOST_HALVINGS = 14


class Mode(NamedTuple):
    """Where a search ended."""

    position: Floats
    log_density: float
    scale: Floats  # see `curvature.py`
    converged: bool


def maximise(
    objective: Objective,
    start: Floats,
    scale: Floats,
    *,
    max_iterations: int = _ITERATIONS,
    enough: float = 0.0,
    on_iteration: Callable[[float], object] | None = None,
) -> Mode:
    """Ascend by L-BFGS in a given `scale`, such as that of a like objective's mode. No curvature is measured.

    It has converged once the scaled gradient vanishes, or three iterations together gain less than `enough` nats.
    `on_iteration` hears each one's log density. It steps back from where that is −inf, and never leaves such a start.
    """
    first, first_gradient = objective(start)
    if first == -math.inf:
        return Mode(start, first, scale, converged=False)
    gains = [0.0]

    def moved(step: Floats) -> Floats:
        return start + (scale @ step if scale.ndim == 2 else scale * step)

    def loss(step: Floats) -> tuple[float, Floats]:
        checkpoint(0)
        log_density, gradient = objective(moved(step)) if step.any() else (first, first_gradient)
        if log_density == -math.inf:  # the line search gives up at an infinity, but steps back from a finite rise
            return 1.0, np.zeros(len(step))
        return first - log_density, -_scaled(gradient, scale)

    def has_levelled() -> bool:
        return len(gains) > _PATIENCE and gains[-1] - gains[-1 - _PATIENCE] < enough

    def note(intermediate_result: OptimizeResult) -> None:
        gains.append(-intermediate_result.fun)
        if on_iteration:
            on_iteration(first + gains[-1])
        if has_levelled():
            raise StopIteration

    size = scale.shape[-1]
    settings = {"maxiter": max_iterations, "maxcor": 30, "ftol": 0, "gtol": _NEAR_ENOUGH / 4 / math.sqrt(size)}
    found = minimize(loss, np.zeros(size), jac=True, method="L-BFGS-B", callback=note, options=settings)
    if found.fun > 0:
        return Mode(start, first, scale, converged=False)
    converged = has_levelled() or bool(np.linalg.norm(found.jac) < _NEAR_ENOUGH)
    return Mode(moved(found.x), first - found.fun, scale, converged)


def find_mode(objective: Objective, start: Floats, scale: Floats | None = None) -> Mode:
    """Find a mode and the curvature there, by ascending and measuring in turn, as rewards come in any units.

    Given the `scale` of a like objective, such as that of more of the same data, one measurement usually does.
    """
    position = start if scale is None else maximise(objective, start, scale).position
    scale = np.full(len(start), UNKNOWN_SCALE) if scale is None else scale
    for _ in range(_ROUNDS):
        log_density, gradient = objective(position)
        if log_density == -math.inf:
            break
        scale, surprises = dense_scale(objective, position, gradient, scale)
        if np.linalg.norm(gradient @ scale) >= _NEAR_ENOUGH:
            position, log_density, *_ = maximise(objective, position, scale)
        elif surprises.min() > 1 / _MOST_SURPRISE and surprises.max() < _MOST_SURPRISE:  # or the differences were off
            return Mode(position, log_density, scale, converged=True)
    return Mode(position, log_density, scale, converged=False)


def find_mode_diagonally(objective: Objective, start: Floats, scale: Floats | None = None) -> Mode:
    """Find a mode where there are too many coordinates to measure the curvature. Its scale is only a rough vector."""
    mode = Mode(start, -math.inf, np.full(len(start), UNKNOWN_SCALE) if scale is None else scale, converged=False)
    for _ in range(_ROUNDS):
        log_density, gradient = objective(mode.position)
        if log_density == -math.inf:
            break
        scale = diagonal_scale(objective, mode.position, gradient, mode.scale)
        if np.linalg.norm(gradient * scale) < _NEAR_ENOUGH:
            return Mode(mode.position, log_density, scale, converged=True)
        mode = maximise(objective, mode.position, scale, max_iterations=_DIAGONAL_ITERATIONS)
    return mode._replace(converged=False)


def best_on_line(log_density: Callable[[Floats], float], centre: Floats, end: Floats) -> Floats | None:
    """Return a likely point on the way out from `centre` to `end`, or None if none that is tried has any density.

    A wide prior's draws are absurd, and slow to plan for. Its centre often has no values.
    """
    best, highest = None, -math.inf
    for share in 0.5 ** np.arange(_MOST_HALVINGS, -1, -1):
        position = centre + share * (end - centre)
        found = log_density(position)
        if found > highest:
            best, highest = position, found
        elif best is not None:
            break
    return best


def _scaled(gradient: Floats, scale: Floats) -> Floats:
    return gradient @ scale if scale.ndim == 2 else gradient * scale
