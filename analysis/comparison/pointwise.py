"""How well one model predicts each unit that was left out, and whether that estimate can be trusted."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import arviz as az
import numpy as np
import xarray as xr
from scipy.special import logsumexp

from bihrl.inference.objective.importance import MAX_PARETO_K, weigh
from bihrl.inference.objective.optimiser import Mode
from bihrl.inference.results.draws import SAMPLE_DIMS
from bihrl.model.support.arrays import Floats
from bihrl.model.support.wording import count

MAX_R_HAT_OF_TOTAL = 1.05  # of the log-likelihood


class Pointwise(NamedTuple):
    """One model's predictions."""

    elpd: Floats  # [unit]
    is_by_folds: bool = True  # or else by importance sampling
    pareto_k: float = np.nan  # the largest
    n_parameters: float = np.nan  # the effective number, p_loo
    n_unreliable: int = 0
    r_hat: float = 1.0
    n_failures: int = 0  # points at which planning did not converge
    n_unfound: int = 0  # modes
    notes: tuple[str, ...] = ()  # on how it was done
    draws: Mapping[str, np.ndarray] = {}  # [draw, ...], some of those of the fit to all the data, or its mode
    modes: tuple[Mode, ...] = ()  # for each fold, and last for all the data

    @property
    def doubt(self) -> str:
        """Why it cannot be trusted, if it cannot."""
        doubts = {
            f"{self.n_unreliable} unreliable (Pareto k over {MAX_PARETO_K}, or a low ESS)": self.n_unreliable,
            f"chains disagree (R-hat {self.r_hat:.2f})": self.r_hat > MAX_R_HAT_OF_TOTAL,
            f"{count(self.n_failures, 'point')} rejected, as planning failed": self.n_failures,
            f"no mode was found in {count(self.n_unfound, 'fit')}": self.n_unfound,
            "planning failed for some trajectories": np.isnan(self.elpd).any(),
        }
        return "; ".join(doubt for doubt, applies in doubts.items() if applies)


def leave_one_out(scores: Floats) -> Pointwise:
    """Estimate each trajectory's LOO density from log-likelihoods [chain, draw, trajectory], by PSIS."""
    by_trajectory = scores.reshape(-1, scores.shape[-1]).T
    distinct = {by_draw.tobytes(): by_draw for by_draw in by_trajectory}  # trips are often repeated
    weighed = {content: weigh(-by_draw) for content, by_draw in distinct.items()}
    all_weights = [weighed[by_draw.tobytes()] for by_draw in by_trajectory]
    elpd = [logsumexp(by_draw + weights.log) for by_draw, weights in zip(by_trajectory, all_weights, strict=True)]
    pareto_k = np.array([weights.pareto_k for weights in all_weights])
    n_plain = int((np.isnan(pareto_k) & (np.ptp(by_trajectory, axis=1) > 0)).sum())
    return Pointwise(
        np.array(elpd),
        is_by_folds=False,
        pareto_k=float(np.fmax.reduce(pareto_k)),
        n_parameters=float(logsumexp(by_trajectory, axis=1, b=1 / by_trajectory.shape[1]).sum() - np.sum(elpd)),
        n_unreliable=sum(not weights.is_reliable for weights in all_weights),
        r_hat=r_hat_of(scores.sum(axis=-1)),
        notes=(f"plain weights for {n_plain}",) if n_plain else (),
    )


def joined(by_fold: Sequence[Pointwise]) -> Pointwise:
    """Join the predictions for each fold, which are 0 for the units of the others."""
    return by_fold[0]._replace(
        elpd=np.sum([part.elpd for part in by_fold], axis=0),
        r_hat=max(part.r_hat for part in by_fold),
        n_failures=sum(part.n_failures for part in by_fold),
        n_unfound=sum(part.n_unfound for part in by_fold),
        modes=tuple(mode for part in by_fold for mode in part.modes),
    )


def r_hat_of(totals: Floats) -> float:
    """Return R-hat for a log-likelihood [chain, draw], or 1 if it cannot tell. A lone chain counts as its halves."""
    if len(totals) == 1:
        totals = totals[0, totals.size % 2 :].reshape(2, -1)
    if totals.shape[1] < 4 or not np.ptp(totals.round(9)):
        return 1.0
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(az.rhat(xr.DataArray(totals, dims=SAMPLE_DIMS, name="total"), method="split"))
