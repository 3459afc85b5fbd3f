"""Importance weights on draws, and whether they can be trusted."""

from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import log_softmax

from bihrl.model.support.arrays import Floats, Ints

MAX_PARETO_K = 0.7
MIN_PLAIN_ESS = 100
_LEAST_TAIL_VALUES = 20


class ImportanceWeights(NamedTuple):
    """Normalised weights."""

    log: Floats  # [draw]
    pareto_k: float  # NaN if they are not smoothed

    @property
    def ess(self) -> float:
        """The number of equally weighted draws that they are worth."""
        return float(1 / np.exp(2 * self.log).sum())

    @property
    def is_reliable(self) -> bool:
        """Judge smoothed weights by their tail, and plain ones by their ESS."""
        if np.isnan(self.pareto_k):
            return self.ess >= min(MIN_PLAIN_ESS, len(self.log) / 2)
        return self.pareto_k <= MAX_PARETO_K


def weigh(log_ratios: Floats) -> ImportanceWeights:
    """Smooth by PSIS, unless the tail holds too few distinct values to fit, as under a posterior of few sets."""
    tail_length = int(min(len(log_ratios) / 5, 3 * np.sqrt(len(log_ratios))))
    tail = np.sort(log_ratios)[-tail_length - 1 :]
    if np.isfinite(log_ratios).all() and len(np.unique(tail.round(9))) >= _LEAST_TAIL_VALUES:
        with np.errstate(all="ignore"):
            smoothed, pareto_k = array_stats.psislw(-log_ratios)  # ArviZ takes log-likelihoods, and negates them
        if np.isfinite(pareto_k) and np.isfinite(smoothed).all():
            return ImportanceWeights(log_softmax(smoothed), float(pareto_k))
    return ImportanceWeights(log_softmax(log_ratios), np.nan)


def resampled(log_weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Resample systematically, which keeps the draws in order, so that ArviZ's ESS still sees their correlation."""
    total = np.exp(log_weights).cumsum()
    return np.searchsorted(total / total[-1], (np.arange(count) + rng.random()) / count, "right")
