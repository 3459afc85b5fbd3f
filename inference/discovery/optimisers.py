"""An estimate's mode: by L-BFGS, or with learned skills by Adam on small batches (Kingma & Ba 2015).

`objective/peak.py` takes a gradient for each coordinate, to know the curvature. Here there can be tens of thousands.
"""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize

from bihrl.inference.discovery.estimate import Estimate
from bihrl.inference.discovery.evidence import Evidence
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.arrays import Bools, Floats

_USUAL_INFORMATION = 0.25  # in one choice, about a logit
_NEAR_ENOUGH = 2e-5  # nats a step that the last few iterations must have gained, for L-BFGS to go on
_PATIENCE = 3
_MOST_ITERATIONS = 80

_STEPS_PER_BATCH = 8000  # at most
_LEAST_BATCHES = 3
_RATE = 0.1  # in widths of the prior, or in logits if those are smaller
_RATE_OF_ROOTS = 0.1  # relative to that, for the named skills' weights and the scalars
_MOMENTUM = 0.9
_MEMORY_OF_SQUARES = 0.99


def maximise(evidence: Evidence, start: Estimate, is_fitted: Bools) -> Estimate:
    """Climb the posterior of the marked trajectories, from a start that has a likelihood."""
    centre, width = (part.position for part in evidence.prior(start))
    precision = _precision(width)
    n_steps = float(evidence.lengths[is_fitted].sum())
    exposure = np.full(len(width), n_steps)
    exposure[: len(start.reward)] = evidence.exposure(is_fitted)
    unit = (width > 0) / np.sqrt(_USUAL_INFORMATION * exposure + precision + (width == 0))  # rough standard errors
    origin = start.position
    losses: list[float] = []
    reached: list[float] = []

    def loss(step: Floats) -> tuple[float, Floats]:
        checkpoint(0)
        position = origin + unit * step
        total, slopes = evidence.total_and_slopes(start.moved_to(position), is_fitted)
        gradient = slopes.position - precision * (position - centre)
        if not np.isfinite(total + gradient.sum()):
            # The line search cannot take an infinity, but steps back from anything that is worse than its start.
            return max(losses, default=0) + 1, np.zeros(len(step))
        losses.append(precision @ (position - centre) ** 2 / 2 - total)
        return losses[-1], -unit * gradient

    def stop_if_level(_: Floats) -> None:
        reached.append(min(losses))
        if len(reached) > _PATIENCE and reached[-1 - _PATIENCE] - reached[-1] < _NEAR_ENOUGH * n_steps:
            raise StopIteration

    settings = {"maxiter": _MOST_ITERATIONS, "maxcor": 20, "maxls": 8}
    found = minimize(loss, np.zeros(len(origin)), jac=True, method="L-BFGS-B", callback=stop_if_level, options=settings)
    return start.moved_to(origin + unit * found.x)


def train(
    evidence: Evidence, start: Estimate, is_fitted: Bools, n_updates: int, rng: np.random.Generator, pace: float = 1.0
) -> Estimate:
    """Do the same by Adam. Its rate, of which `pace` is a factor, falls to 0 over the second half."""
    centre, width = evidence.prior(start)
    precision = _precision(width.position)
    slower = {name: _RATE_OF_ROOTS * (getattr(width, name) > 0) for name in ("scalars", "root_weight")}
    rate = pace * _RATE * width._replace(**slower).position.clip(max=1)
    mean = centre.position
    position = last_good = start.position
    momentum, squares = np.zeros((2, len(position)))
    for update, weights in zip(range(1, n_updates + 1), _batches(evidence, is_fitted, rng), strict=False):
        checkpoint(0)
        total, slopes = evidence.total_and_slopes(start.moved_to(position), weights)
        gradient = slopes.position - precision * (position - mean)
        if not np.isfinite(total + gradient.sum()):  # it has gone where there are no values
            position = last_good
            rate = rate / 2
            continue
        last_good = position
        momentum += (1 - _MOMENTUM) * (gradient - momentum)
        squares += (1 - _MEMORY_OF_SQUARES) * (gradient**2 - squares)
        size = np.sqrt(squares / (1 - _MEMORY_OF_SQUARES**update)) + 1e-8
        position = position + min(2 - 2 * update / n_updates, 1) * rate * momentum / (1 - _MOMENTUM**update) / size
    return start.moved_to(last_good)


def _precision(width: Floats) -> Floats:
    return np.divide(1, width**2, out=np.zeros(len(width)), where=width > 0)


def _batches(evidence: Evidence, is_fitted: Bools, rng: np.random.Generator) -> Iterator[Floats]:
    """Give weights by trajectory for ever, each of which stands for all the marked ones."""
    fitted = np.flatnonzero(is_fitted)
    n_batches = min(max(evidence.lengths[fitted].sum() // _STEPS_PER_BATCH, _LEAST_BATCHES), len(fitted))
    while True:
        for batch in np.array_split(rng.permutation(fitted), n_batches):
            yield np.bincount(batch, minlength=len(is_fitted)) * len(fitted) / len(batch)
