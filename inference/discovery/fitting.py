"""An estimate's mode: by L-BFGS or, with learned skills, by Adam on small batches of trajectories."""

import math
from collections.abc import Iterator

import numpy as np

from bihrl.inference.discovery.estimate import Estimate
from bihrl.inference.discovery.training_data import TrainingData
from bihrl.inference.objective import adam
from bihrl.inference.objective.curvature import Objective, diagonal_scale
from bihrl.inference.objective.optimiser import maximise
from bihrl.model.support.arrays import Bools, Floats

_USUAL_INFORMATION = 0.25  # in one choice, about a logit
_ENOUGH = 2e-5  # nats a step
_MOST_ITERATIONS = 80
_STEPS_PER_BATCH = 8000  # at most
_LEAST_BATCHES = 3
_RATE = 0.1  # in standard deviations of the prior, or in logits if those are smaller
_RATE_OF_FEW = 0.1  # relative to that, for the named skills' weights and the agent's other parameters


def log_posterior(data: TrainingData, estimate: Estimate, weights: Floats | Bools) -> Objective:
    """Return the objective over the positions of an estimate, with each trajectory weighted."""
    centre, sd = (part.position for part in data.prior(estimate))
    precision = np.divide(1, sd**2, out=np.zeros(len(sd)), where=sd > 0)

    def objective(position: Floats) -> tuple[float, Floats]:
        total, gradient = data.total_and_gradient(estimate.moved_to(position), weights)
        if not np.isfinite(total + gradient.position.sum()):
            return -math.inf, np.zeros(len(position))
        pull = precision * (centre - position)
        return total + float(pull @ (position - centre)) / 2, gradient.position + pull

    return objective


def fitted(data: TrainingData, start: Estimate, is_fitted: Bools, *, measure_scale: bool = False) -> Estimate:
    """Ascend the posterior of the marked trajectories. The scale is a guess, unless it is worth 16 gradients."""
    sd = data.prior(start)[1].position
    n_steps = float(data.lengths[is_fitted].sum())
    exposure = np.full(len(sd), n_steps)
    exposure[: len(start.reward)] = data.exposure(is_fitted)
    scale = sd / np.sqrt(1 + _USUAL_INFORMATION * exposure * sd**2)
    objective = log_posterior(data, start, is_fitted)
    if measure_scale:
        scale = np.minimum(diagonal_scale(objective, start.position, objective(start.position)[1], scale), sd)
    mode = maximise(objective, start.position, scale, max_iterations=_MOST_ITERATIONS, enough=_ENOUGH * n_steps)
    return start.moved_to(mode.position)


def train(
    data: TrainingData, start: Estimate, is_fitted: Bools, n_updates: int, rng: np.random.Generator, pace: float = 1.0
) -> Estimate:
    """Do the same by Adam, whose rate `pace` multiplies."""
    _, sd = data.prior(start)
    slower = {name: _RATE_OF_FEW * (getattr(sd, name) > 0) for name in ("others", "root_weight")}
    rate = pace * _RATE * sd._replace(**slower).position.clip(max=1)
    estimates = (log_posterior(data, start, weights) for weights in _batches(data, is_fitted, rng))
    return start.moved_to(adam.ascend(estimates, start.position, rate, n_updates))


def _batches(data: TrainingData, is_fitted: Bools, rng: np.random.Generator) -> Iterator[Floats]:
    """Give weights by trajectory for ever, each of which stands for all the marked ones."""
    marked = np.flatnonzero(is_fitted)
    n_batches = min(max(data.lengths[marked].sum() // _STEPS_PER_BATCH, _LEAST_BATCHES), len(marked))
    while True:
        for batch in np.array_split(rng.permutation(marked), n_batches):
            yield np.bincount(batch, minlength=len(is_fitted)) * len(marked) / len(batch)
