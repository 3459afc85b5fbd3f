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
_LONGEST_FIRST_STEP = 30  # standard errors
_MOST_TRIALS = 12  # in a line search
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
    near: float = _NEAR_ENOUGH / 4,
    enough: float = 0.0,
    on_iteration: Callable[[], object] | None = None,
) -> Mode:
    """Ascend by L-BFGS in a given `scale`, such as that of a like objective's mode. No curvature is measured.

    It has converged once the scaled gradient is shorter than `near`, or three iterations together gain less than
    `enough` nats. It steps back from where the log density is −inf, and never leaves such a start.
    """
    first, first_gradient = objective(start)
    distance = float(np.linalg.norm(_scaled(first_gradient, scale)))
    if first == -math.inf or distance < near:
        return Mode(start, first, scale, first > -math.inf)
    unit = min(distance, _LONGEST_FIRST_STEP)  # SciPy's first step has the length 1, and should be Newton's
    gains = [0.0]
    converged = False

    def moved(step: Floats) -> Floats:
        return start + unit * (scale @ step if scale.ndim == 2 else scale * step)

    def loss(step: Floats) -> tuple[float, Floats]:
        nonlocal distance
        checkpoint(0)
        log_density, gradient = objective(moved(step)) if step.any() else (first, first_gradient)
        if not first - log_density < unit**2:  # the line search gives up at an infinity, and creeps after a deep fall
            return unit**2, np.zeros(len(step))
        gradient = _scaled(gradient, scale)
        distance = float(np.linalg.norm(gradient))
        return first - log_density, -unit * gradient

    def stop_if_converged(intermediate_result: OptimizeResult) -> None:
        nonlocal converged
        gains.append(-intermediate_result.fun)
        if on_iteration:
            on_iteration()
        converged = distance < near or (len(gains) > _PATIENCE and gains[-1] - gains[-1 - _PATIENCE] < enough)
        if converged:
            raise StopIteration

    settings = {"maxiter": max_iterations, "maxcor": 30, "maxls": _MOST_TRIALS, "ftol": 0, "gtol": 0}
    origin = np.zeros(scale.shape[-1])
    found = minimize(loss, origin, jac=True, method="L-BFGS-B", callback=stop_if_converged, options=settings)
    return (
        Mode(moved(found.x), first + gains[-1], scale, converged) if gains[-1] > 0 else Mode(start, first, scale, False)
    )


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
            closer = position + scale @ (gradient @ scale)  # one Newton step gives the digits that people report
            if (higher := objective(closer)[0]) > log_density:
                position, log_density = closer, higher
            return Mode(position, log_density, scale, converged=True)
    return Mode(position, log_density, scale, converged=False)


def find_mode_diagonally(
    objective: Objective, start: Floats, scale: Floats | None = None, *, enough: float = 0.0
) -> Mode:
    """Find a mode where there are too many coordinates to measure the curvature. Its scale is only a rough vector.

    A coordinate whose `scale` is 0 stays where it is. A round that gains less than `enough` nats is the last.
    """
    mode = Mode(start, -math.inf, np.full(len(start), UNKNOWN_SCALE) if scale is None else scale, converged=False)
    for _ in range(_ROUNDS):
        log_density, gradient = objective(mode.position)
        if log_density == -math.inf:
            break
        scale = diagonal_scale(objective, mode.position, gradient, mode.scale)
        if np.linalg.norm(gradient * scale) < _NEAR_ENOUGH:
            return Mode(mode.position, log_density, scale, converged=True)
        mode = maximise(objective, mode.position, scale, max_iterations=_DIAGONAL_ITERATIONS, enough=enough / 10)
        if mode.log_density - log_density < enough:
            return mode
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
