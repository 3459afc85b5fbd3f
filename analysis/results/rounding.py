"""A large log-likelihood, without the digits that no estimate can use. Those are what keeps it from compressing."""

import numpy as np
import xarray as xr

_MOST_EXACT = 2_500_000  # distinct numbers, or 20 MB
_BITS = 10
_TAIL = 0.02


def rounded_if_large(scores: xr.DataArray) -> xr.DataArray:
    """Round each trajectory's draws to a power of two that is at most a thousandth of their spread.

    The spread is the standard deviation or, if that is less, the range of the lowest draws. PSIS-LOO fits its Pareto
    tail to those, so they must not become equal.
    """
    if scores.dims[:2] != ("chain", "draw") or scores.dtype != np.float64 or scores.size <= _MOST_EXACT:
        return scores
    draws = np.concatenate(scores.to_numpy())
    if len(draws) * len(np.unique(draws.sum(axis=0))) <= _MOST_EXACT:  # repeated columns are stored once
        return scores
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = np.minimum(draws.std(axis=0), np.quantile(draws, _TAIL, axis=0) - draws.min(axis=0))
        step = 2 ** (np.floor(np.log2(spread)) - _BITS)
        rounded = np.where(step > 0, np.round(draws / step) * step, draws)
    return scores.copy(data=rounded.reshape(scores.shape))
