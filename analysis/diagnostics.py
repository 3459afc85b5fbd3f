"""Whether the chains can be trusted."""

from dataclasses import dataclass

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr

from bihrl.analysis.marginals import is_binary, marginals
from bihrl.inference.density import FAILURES

MAX_R_HAT = 1.01
MIN_ESS = 400
# An indicator that is nearly always 0 or 1 flips too seldom for R-hat and ESS to mean much.
_DECIDED = 0.05
_MAX_DISAGREEMENT = 0.1  # between the chains' means of such an indicator
_MIN_DRAWS = 4  # the fewest that ArviZ accepts

CONVERGED = "converged"
NOT_CONVERGED = "not converged"
NEVER_VARIED = "never varied"
RARELY_VARIED = "rarely varied"


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """A verdict on a fit, as `diagnose` returns it. Printing it gives the verdict.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each (variable, label), with ``mean``, ``sd``, ``prior_mean``, the quantiles ``q5`` and ``q95``,
        ``r_hat``, ``ess`` and ``status``. An indicator's mean is its probability.
    problems : tuple of str
        What is wrong; empty if nothing is.
    failures : int
        Points that were rejected because their likelihood could not be computed.
    converged : bool
    """

    table: pd.DataFrame
    problems: tuple[str, ...]
    failures: int

    @property
    def converged(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __repr__(self) -> str:
        if self.problems:
            return f"Not converged: {'; '.join(self.problems)}."
        judged = self.table[self.table["status"] == CONVERGED]
        if judged.empty:
            return "Converged: every chain settled on the same answer."
        return f"Converged: R-hat at most {judged['r_hat'].max():.3f}, ESS at least {judged['ess'].min():,.0f}."


def diagnose(idata: xr.DataTree) -> Diagnosis:
    """Judge convergence by ArviZ's R-hat (at most 1.01) and bulk ESS (at least 400).

    A quantity with one value in every draw is marked "never varied". An indicator whose mean is outside 0.05 to 0.95
    is marked "rarely varied" if the chains' means agree within 0.1. Neither is held to the thresholds. Any point whose
    likelihood failed also fails the verdict.

    Parameters
    ----------
    idata : xarray.DataTree
        From `sample` or ``pm.sample``.

    Returns
    -------
    Diagnosis
    """
    if "posterior" not in idata.children:
        raise ValueError("the result has no group 'posterior', so it is not a fit")
    posterior = idata["posterior"].to_dataset()
    table = marginals(idata)
    judgements = [_judge(posterior[name].transpose("chain", "draw", ...)) for name in posterior.data_vars]
    table[["r_hat", "ess", "status"]] = pd.concat(judgements).set_axis(table.index)

    problems = []
    failures = _count_failures(idata)
    failed = table[table["status"] == NOT_CONVERGED]
    if failures:
        problems.append(f"the likelihood could not be computed at {failures:,} points, which were rejected")
    if posterior.sizes["chain"] < 2 or posterior.sizes["draw"] < _MIN_DRAWS:
        problems.append(f"it takes at least 2 chains of {_MIN_DRAWS} draws to tell")
    elif not failed.empty:
        worst = failed.sort_values("r_hat", ascending=False, na_position="first").iloc[0]
        problems.append(
            f"{len(failed)} of {len(table)} quantities miss R-hat ≤ {MAX_R_HAT} or ESS ≥ {MIN_ESS}, such as "
            f"{quantity_name(*worst.name)} (R-hat {worst['r_hat']:.3f}, ESS {worst['ess']:,.0f}), so take more draws"
        )
    elif (table["status"] == NEVER_VARIED).all() and "seed" not in idata.attrs:  # `sample` starts its chains apart
        problems.append("nothing ever varied, as when chains are frozen at a shared start")
    return Diagnosis(table, tuple(problems), failures)


def quantity_name(variable: str, label: str) -> str:
    """Name one entry of a variable as ArviZ does."""
    return f"{variable}[{label}]" if label else variable


def _judge(draws: xr.DataArray) -> pd.DataFrame:
    values = draws.to_numpy().reshape(*draws.shape[:2], -1).astype(float)
    varied = np.ptp(values, axis=(0, 1)) != 0
    r_hat, ess = np.full((2, len(varied)), np.nan)
    if varied.any() and values.shape[0] >= 2 and values.shape[1] >= _MIN_DRAWS:
        moving = xr.DataArray(values[..., varied], dims=("chain", "draw", "entry"), name="draws")
        # Chains frozen apart have no variance within. For 0 and 1, ranks change nothing, and folding them can give NaN.
        with np.errstate(divide="ignore", invalid="ignore"):
            r_hat[varied] = az.rhat(moving, method="split" if is_binary(draws) else "rank")
            ess[varied] = az.ess(moving, method="bulk")
    mean = values.mean(axis=(0, 1))
    chains_agree = np.ptp(values.mean(axis=1), axis=0) <= _MAX_DISAGREEMENT
    decided = (np.minimum(mean, 1 - mean) < _DECIDED) & chains_agree
    status = np.select(
        [~varied, decided & is_binary(draws), (r_hat <= MAX_R_HAT) & (ess >= MIN_ESS)],
        [NEVER_VARIED, RARELY_VARIED, CONVERGED],
        NOT_CONVERGED,
    )
    return pd.DataFrame({"r_hat": r_hat, "ess": ess, "status": status})


def _count_failures(idata: xr.DataTree) -> int:
    if "sample_stats" not in idata or FAILURES not in idata["sample_stats"]:
        return 0
    running_total = idata["sample_stats"][FAILURES]  # each step of a chain reports the same tally
    return int(running_total.max([dim for dim in running_total.dims if dim != "chain"]).sum())
