"""How well one model predicts each unit that was left out."""

from typing import NamedTuple

import arviz as az
import numpy as np
import xarray as xr
from scipy.special import logsumexp

from bihrl.inference.objective.importance import MAX_PARETO_K, weigh
from bihrl.inference.results.draws import SAMPLE_DIMS
from bihrl.model.support.arrays import Floats

_MAX_R_HAT_OF_TOTAL = 1.05  # of the log-likelihood


class Pointwise(NamedTuple):
    """One model's predictions. Each array runs over the units that were left out in turn."""

    elpd: Floats
    pareto_k: Floats  # NaN where the weights were not smoothed
    n_unreliable: int
    n_plain: int
    r_hat: float
    n_failures: int = 0
    n_unsound: int = 0  # approximations that failed their check
    fitted: str = ""  # the leading posterior means, in words


def leave_one_out(scores: Floats) -> Pointwise:
    """Estimate each trajectory's LOO density from log-likelihoods [chain, draw, trajectory]."""
    by_trajectory = scores.reshape(-1, scores.shape[-1]).T
    distinct = {by_draw.tobytes(): by_draw for by_draw in by_trajectory}  # trips are often repeated
    weighed = {content: weigh(-by_draw) for content, by_draw in distinct.items()}
    all_weights = [weighed[by_draw.tobytes()] for by_draw in by_trajectory]
    elpd = [logsumexp(by_draw + weights.log) for by_draw, weights in zip(by_trajectory, all_weights, strict=True)]
    pareto_k = np.array([weights.pareto_k for weights in all_weights])
    n_unreliable = sum(not weights.is_reliable for weights in all_weights)
    n_plain = int((np.isnan(pareto_k) & (np.ptp(by_trajectory, axis=1) > 0)).sum())
    return Pointwise(np.array(elpd), pareto_k, n_unreliable, n_plain, r_hat_of(scores.sum(axis=-1)))


def note_on(pointwise: Pointwise) -> str:
    """Say what is doubtful about these predictions."""
    notes = []
    if pointwise.n_unreliable:
        notes.append(
            f"{pointwise.n_unreliable} unreliable (Pareto k over {MAX_PARETO_K}, or a low ESS): hold out folds"
        )
    if pointwise.n_plain:
        notes.append(f"plain weights for {pointwise.n_plain}")
    if pointwise.r_hat > _MAX_R_HAT_OF_TOTAL:
        notes.append(f"chains disagree (R-hat {pointwise.r_hat:.2f}): take more draws")
    if pointwise.n_failures:
        notes.append(f"{pointwise.n_failures} points rejected, as planning failed")
    if pointwise.n_unsound:
        notes.append('Laplace\'s approximation is poor: use "nuts"')
    return "; ".join(notes)


def r_hat_of(totals: Floats) -> float:
    """Return R-hat for a log-likelihood [chain, draw], or 1 if it cannot tell."""
    if min(totals.shape) < 2 or totals.shape[1] < 4 or not np.ptp(totals.round(9)):
        return 1.0
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(az.rhat(xr.DataArray(totals, dims=SAMPLE_DIMS, name="total"), method="split"))
