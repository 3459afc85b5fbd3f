"""Whether the chains can be trusted."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr

from bihrl.analysis.diagnostics.chain_modes import describe_modes, modes_of
from bihrl.analysis.results.marginals import is_binary, marginals
from bihrl.inference.fitting.methods import APPROXIMATIONS, MODE, NUTS
from bihrl.inference.fitting.sampling import EXACT_MEAN, method_of
from bihrl.inference.mcmc.nuts import DIVERGING
from bihrl.inference.mcmc.steps.mode_jump import ASCENTS, LOG_POSTERIOR
from bihrl.inference.objective.density import FAILURES, WITHOUT_VALUES
from bihrl.inference.objective.importance import MAX_PARETO_K
from bihrl.inference.results.draws import SAMPLE_DIMS, group
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.effects import EFFECTS

MAX_R_HAT = 1.01
MIN_ESS = 400
# Among a thousand link effects, dozens would miss those by chance. Their sd, which mixes more slowly, is held to them.
MAX_R_HAT_OF_EFFECTS = 1.05
MIN_ESS_OF_EFFECTS = 100
# A discrete quantity that nearly always has one value changes too seldom for R-hat and ESS to mean much.
_DECIDED = 0.05
_MAX_DISAGREEMENT = 0.1  # between the chains' shares of that value
_MIN_DRAWS = 4  # the fewest that ArviZ accepts
# How far a mean may be from the exact one. The constant allows for values too rare to have been drawn.
_MAX_STANDARD_ERRORS = 4
_MAX_GAP = 0.02

CONVERGED = "converged"
NOT_CONVERGED = "not converged"
APPROXIMATE = "approximate"
NEVER_VARIED = "never varied"
RARELY_VARIED = "rarely varied"


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """A verdict on a fit, as `diagnose` returns it. Printing it gives the verdict.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each (variable, label), with ``mean``, ``sd``, ``prior_mean``, the quantiles ``q5`` and ``q95``,
        ``r_hat``, ``ess`` and ``status``. An indicator's mean is its probability. Where the prior was enumerated,
        ``exact`` is the exact mean of each free variable.
    problems : tuple of str
        What is wrong; empty if nothing is.
    failures : int
        Points that were rejected because their likelihood could not be computed.
    modes : pandas.DataFrame
        Empty, unless the chains settled in different places. Then each place has a row, the highest first, with its
        ``chains``, their highest ``log_posterior`` (NaN if none was recorded), and the mean of each quantity that
        tells the places apart.
    ascents : int
        How many starts the chains' searches for modes had between them; 0 if they did not search.
    without_values : int
        Points whose rewards have no values. Their likelihood is 0, so they are no problem.
    approximation : str
        Empty, unless the fit is a mode alone or Laplace's approximation; then what it is, and how it fared.
    converged : bool
    """

    table: pd.DataFrame
    problems: tuple[str, ...]
    failures: int
    modes: pd.DataFrame = field(default_factory=pd.DataFrame)
    ascents: int = 0
    without_values: int = 0
    approximation: str = ""

    @property
    def converged(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    def __repr__(self) -> str:
        if self.problems:
            return "\n  ".join([f"Not converged: {'; '.join(self.problems)}.", *describe_modes(self.modes)])
        if self.approximation:
            return f"Converged, but approximate: {self.approximation}."
        evidence = []
        judged = self.table[self.table["status"] == CONVERGED]
        if judged.empty:
            evidence.append("every chain settled on the same answer")
        else:
            evidence.append(f"R-hat at most {judged['r_hat'].max():.3f}, ESS at least {judged['ess'].min():,.0f}")
        if "exact" in self.table:
            evidence.append(f"every mean is within {max(_gaps(self.table).max(), 0.001):.3f} of exact enumeration")
        elif self.ascents and judged.empty:
            evidence.append(f"a search from {self.ascents:,} starts found no better mode")
        return f"Converged: {', and '.join(evidence)}."


def diagnose(idata: xr.DataTree) -> Diagnosis:
    """Judge convergence by ArviZ's R-hat (at most 1.01) and bulk ESS (at least 400).

    For each single link or turn effect, of which there may be thousands, they are 1.05 and 100.

    A quantity with one value in every draw is marked "never varied". A discrete one with one value in over 95%
    is marked "rarely varied" if the chains' shares agree within 0.1. Neither is held to the thresholds. Any point whose
    likelihood failed also fails the verdict, as does a divergence under `fit`'s NUTS. Laplace's approximation is
    judged by its importance weights instead, and the method ``"mode"`` only by whether it found one.

    Where `sample` enumerated the prior, each mean must also be within 0.02 and four standard errors of the exact one.
    Chains whose indicators never moved pass only with that check, or if they searched for other modes.

    Parameters
    ----------
    idata : xarray.DataTree
        From `fit`, `sample` or ``pm.sample``.

    Returns
    -------
    Diagnosis
    """
    if "posterior" not in idata.children:
        raise InputError("the result has no group 'posterior', so it is not a fit")
    posterior = idata["posterior"].to_dataset()
    table = marginals(idata)
    variables = {name: draws.transpose(*SAMPLE_DIMS, ...) for name, draws in posterior.data_vars.items()}
    table[["r_hat", "ess", "status"]] = pd.concat(map(_judge, variables.values())).set_axis(table.index)
    if exact := group(idata, EXACT_MEAN):
        means = [np.ravel(exact.get(name, np.full(draws.shape[2:], np.nan))) for name, draws in variables.items()]
        table["exact"] = np.concatenate(means)

    failures = _total_over_chains(idata, FAILURES)
    ascents = _total_over_chains(idata, ASCENTS)
    values = np.concatenate(list(map(_as_columns, variables.values())), axis=-1)
    is_failed = (table["status"] == NOT_CONVERGED).to_numpy()
    names = [quantity_name(*key) for key in table.index[is_failed]]
    chains = posterior["chain"].to_numpy().tolist()
    modes = modes_of(values[..., is_failed], names, chains, _highest_log_posterior(idata))

    problems = []
    if failures:
        problems.append(f"the likelihood could not be computed at {failures:,} points, which were rejected")
    if method_of(idata) == NUTS and (divergences := int(idata["sample_stats"][DIVERGING].sum())):
        problems.append(f'NUTS diverged in {divergences:,} draws, so raise tune, or use "hmc" or "metropolis"')
    approximation = ""
    if method_of(idata) in APPROXIMATIONS:
        approximation, is_sound = _judge_approximation(posterior.attrs)
        problems += [] if is_sound else [approximation]
        table[["r_hat", "ess", "status"]] = np.nan, posterior.attrs.get("importance_ess", np.nan), APPROXIMATE
        modes = pd.DataFrame()
    elif posterior.sizes["chain"] < 2 or posterior.sizes["draw"] < _MIN_DRAWS:
        problems.append(f"it takes at least 2 chains of {_MIN_DRAWS} draws to tell")
    elif problem := _mixing_problem(table, modes, ascents, is_frozen=_is_frozen(variables.values())):
        problems.append(problem)
    return Diagnosis(
        table, tuple(problems), failures, modes, ascents, _total_over_chains(idata, WITHOUT_VALUES), approximation
    )


def quantity_name(variable: str, label: str) -> str:
    """Name one entry of a variable as ArviZ does."""
    return f"{variable}[{label}]" if label else variable


def _judge_approximation(checks: Mapping[Any, Any]) -> tuple[str, bool]:
    """Say how an approximation fared, and whether that will do."""
    if not checks["found_mode"]:
        return f'the approximate method "{checks["method"]}" found no mode, so give it a start, or use "nuts"', False
    if checks["method"] == MODE:
        return "this is one mode, with no measure of uncertainty, and there may be higher ones", True
    tail = "" if np.isnan(checks["pareto_k"]) else f"Pareto k {checks['pareto_k']:.2f}, "
    weights = f"{tail}worth {checks['importance_ess']:,.0f} draws"
    if checks["is_reliable"]:
        return f"Laplace's Gaussian at the mode, corrected by importance sampling ({weights})", True
    return (
        f'Laplace\'s approximation is poor here ({weights}; k should be at most {MAX_PARETO_K}), so use "nuts"',
        False,
    )


def _mixing_problem(table: pd.DataFrame, modes: pd.DataFrame, ascents: int, *, is_frozen: bool) -> str | None:
    """Name the gravest sign that the draws do not follow the posterior, with its remedy."""
    if not table.index.get_level_values(0).intersection(list(EFFECTS)).empty:
        remedy = 'with link or turn effects, give any options real weights, or use the method "nuts"'
    elif ascents:
        remedy = "raise tune fivefold, which lengthens the search for modes"
    else:
        remedy = "fit with bihrl.sample or PolicyWalk and a tune of at least 200, which search for modes"
    if not modes.empty:
        return f"the chains settled in {len(modes)} different modes. More draws will not help: {remedy}"
    failed = table[table["status"] == NOT_CONVERGED]
    if not failed.empty:
        worst = failed.sort_values("r_hat", ascending=False, na_position="first").iloc[0]
        max_r_hat, min_ess = _thresholds(worst.name[0])
        return (
            f"{len(failed)} of {len(table)} quantities miss R-hat ≤ {max_r_hat} or ESS ≥ {min_ess}, such as "
            f"{quantity_name(*worst.name)} (R-hat {worst['r_hat']:.3f}, ESS {worst['ess']:,.0f}), so take more draws"
        )
    if "exact" in table:
        standard_error = (table["sd"] / np.sqrt(table["ess"])).fillna(0)
        excess = _gaps(table) - _MAX_STANDARD_ERRORS * standard_error
        if excess.max() > _MAX_GAP:
            worst = table.loc[excess.index[excess.argmax()]]
            return (
                f"the chains agree, but {quantity_name(*worst.name)} has the mean {worst['mean']:.2f} where exact "
                f"enumeration gives {worst['exact']:.2f}. More draws will not help: use exact, or {remedy}"
            )
    elif is_frozen and not ascents:
        return f"the chains are frozen together, which does not show that there is no better mode: {remedy}"
    return None


def _gaps(table: pd.DataFrame) -> pd.Series:
    return (table["mean"] - table["exact"]).abs()


def _is_frozen(variables: Collection[xr.DataArray]) -> bool:
    """Say whether no indicator varied; real variables can wander within one mode. With no indicators, ask it of all."""
    watched = [draws for draws in variables if draws.size and is_binary(draws)] or variables
    return not any(np.ptp(draws.to_numpy().astype(float), axis=(0, 1)).any() for draws in watched)


def _as_columns(draws: xr.DataArray) -> Floats:
    return draws.to_numpy().reshape(*draws.shape[:2], -1).astype(float)


def _thresholds(variable: Hashable) -> tuple[float, int]:
    return (MAX_R_HAT_OF_EFFECTS, MIN_ESS_OF_EFFECTS) if variable in EFFECTS else (MAX_R_HAT, MIN_ESS)


def _judge(draws: xr.DataArray) -> pd.DataFrame:
    values = _as_columns(draws)
    varied = np.ptp(values, axis=(0, 1)) != 0
    r_hat, ess = np.full((2, len(varied)), np.nan)
    is_discrete = draws.dtype.kind in "biu"
    if varied.any() and values.shape[0] >= 2 and values.shape[1] >= _MIN_DRAWS:
        moving = xr.DataArray(values[..., varied], dims=("chain", "draw", "entry"), name="draws")
        # Chains frozen apart have no variance within. Folding the ranks of a few values can give NaN.
        with np.errstate(divide="ignore", invalid="ignore"):
            r_hat[varied] = az.rhat(moving, method="split" if is_discrete else "rank")
            ess[varied] = az.ess(moving, method="bulk")
    usual = (values == np.median(values, axis=(0, 1))).mean(axis=1)
    decided = (usual.mean(axis=0) > 1 - _DECIDED) & (np.ptp(usual, axis=0) <= _MAX_DISAGREEMENT)
    max_r_hat, min_ess = _thresholds(draws.name)
    status = np.select(
        [~varied, decided & is_discrete, (r_hat <= max_r_hat) & (ess >= min_ess)],
        [NEVER_VARIED, RARELY_VARIED, CONVERGED],
        NOT_CONVERGED,
    )
    return pd.DataFrame({"r_hat": r_hat, "ess": ess, "status": status})


def _highest_by_chain(statistic: xr.DataArray) -> Floats:
    """Reduce over the draws, and over the steps, of which several may report the same statistic."""
    return statistic.max([dim for dim in statistic.dims if dim != "chain"]).to_numpy()


def _total_over_chains(idata: xr.DataTree, running_total: str) -> int:
    stats = group(idata, "sample_stats")
    return int(_highest_by_chain(stats[running_total]).sum()) if running_total in stats else 0


def _highest_log_posterior(idata: xr.DataTree) -> Floats:
    stats = group(idata, "sample_stats")
    for name in (LOG_POSTERIOR, "lp"):  # the second is NUTS's
        if name in stats:
            return _highest_by_chain(stats[name])
    return np.full(idata["posterior"].sizes["chain"], np.nan)
