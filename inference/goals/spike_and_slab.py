"""Gibbs sampling of weights that are 0 or exponential, under a Gaussian likelihood."""

import math

import numpy as np
from scipy.special import expit, log_ndtr, ndtri_exp

from bihrl.model.support.arrays import Bools, Floats

_SWEEPS = 2200
_DISCARDED = 200


def sample_spike_and_slab(
    precision: Floats, pull: Floats, is_weight: Bools, p: float, mean: float, start: Floats, rng: np.random.Generator
) -> Floats:
    """Draw [draw, entry] from exp(pull · x − xᵀ precision x / 2), times the prior of the entries that are weights.

    A weight is 0 with the probability 1 − p, and otherwise exponential with this mean. The other entries are Gaussian
    given the weights, so they are integrated out first and drawn afterwards.
    """
    other = ~is_weight
    n = int(is_weight.sum())
    covariance = np.linalg.inv(precision[np.ix_(other, other)])
    coupling = precision[np.ix_(other, is_weight)]
    marginal_precision = precision[np.ix_(is_weight, is_weight)] - coupling.T @ covariance @ coupling
    marginal_pull = pull[is_weight] - coupling.T @ covariance @ pull[other] - 1 / mean
    sds = np.diag(marginal_precision) ** -0.5

    weights = start[is_weight].copy()
    kept = np.zeros((_SWEEPS, n))
    log_prior_odds = np.log(p / (1 - p) / mean * math.sqrt(2 * math.pi) * sds)
    for sweep in range(_SWEEPS):
        for k, uniform, log_level in zip(range(n), rng.random(n), -rng.standard_exponential(n), strict=True):
            weights[k] = 0
            centre = (marginal_pull[k] - marginal_precision[k] @ weights) * sds[k]  # in sds
            log_positive = log_ndtr(centre)
            if uniform < expit(log_prior_odds[k] + centre**2 / 2 + log_positive):
                weights[k] = sds[k] * max(centre - ndtri_exp(log_level + log_positive), 1e-300)
        kept[sweep] = weights

    draws = np.zeros((_SWEEPS - _DISCARDED, len(pull)))
    draws[:, is_weight] = kept[_DISCARDED:]
    noise = rng.standard_normal((len(draws), len(covariance))) @ np.linalg.cholesky(covariance).T
    draws[:, other] = (pull[other] - draws[:, is_weight] @ coupling.T) @ covariance + noise
    return draws
