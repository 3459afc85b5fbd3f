"""Each figure of the report, from a result. These are the functions of `bihrl.plots`."""

from collections.abc import Hashable, Iterable

import xarray as xr
from matplotlib.figure import Figure

from bihrl.analysis.checks.choices import CHOICES, HELD_OUT_CHOICES
from bihrl.analysis.comparison.subjects import SUBJECTS
from bihrl.analysis.diagnostics.convergence import diagnose
from bihrl.analysis.plots import analyses, chains, groups, worlds
from bihrl.analysis.plots.choices import plot_choices
from bihrl.analysis.plots.flows import plot_flows
from bihrl.analysis.plots.posterior import MAX_ROWS, is_number, plot_against_prior, plot_densities
from bihrl.analysis.plots.segments import plot_segments
from bihrl.analysis.plots.style import styled
from bihrl.analysis.prediction.predict import PREDICTION
from bihrl.analysis.results.marginals import is_binary
from bihrl.inference.fitting.sampling import method_of, require_draws
from bihrl.inference.results.draws import SAMPLE_DIMS, group
from bihrl.inference.results.kinds import KINDS, MEMBERSHIP
from bihrl.model.io.labels import unknown
from bihrl.model.support.errors import InputError

type Found = xr.DataTree | xr.Dataset  # a result, or what one analysis returned


@styled
def world(idata: xr.DataTree) -> Figure:
    """Draw the world, with the steps that were taken, and the posterior's rewards and options.

    Parameters
    ----------
    idata : xarray.DataTree

    Returns
    -------
    matplotlib.figure.Figure
    """
    _maps(idata)
    return worlds.plot_worlds(idata)


@styled
def traffic(idata: xr.DataTree) -> Figure:
    """Draw which links of a network were taken more or less often than the fit expects.

    Parameters
    ----------
    idata : xarray.DataTree

    Returns
    -------
    matplotlib.figure.Figure
    """
    if not worlds.has_traffic(idata):
        raise InputError("this result records no traffic, which needs a network that can be drawn")
    return worlds.plot_traffic(idata)


@styled
def flows(idata: xr.DataTree) -> Figure:
    """Draw the predicted flows on the map, and their change under each of the first eight scenarios.

    Parameters
    ----------
    idata : xarray.DataTree
        With what `predict` returned as the group ``prediction``.

    Returns
    -------
    matplotlib.figure.Figure
    """
    return plot_flows(_analysis(idata, PREDICTION, "predict"), _maps(idata))


@styled
def posterior(idata: xr.DataTree, var_names: str | Iterable[str]) -> Figure:
    """Draw one variable against its prior, or several that are single numbers.

    A number gets a histogram, over its mean and 90% interval. A vector gets its probabilities or 90% intervals. A
    variable by subject and option, or any large one with two axes, is a heat map of its means.

    Parameters
    ----------
    idata : xarray.DataTree
    var_names : str or sequence of str

    Returns
    -------
    matplotlib.figure.Figure
    """
    require_draws(method_of(idata), "a plot of the posterior")
    variables = group(idata, "posterior").data_vars
    names = [var_names] if isinstance(var_names, str) else list(var_names)
    if strays := [name for name in names if name not in variables]:
        raise InputError(unknown("variable", strays[0], variables))
    if names and all(is_number(variables[name]) for name in names):
        return plot_densities(idata, names)
    if len(names) != 1:
        raise InputError("name one variable, or several that are each a single real number")
    draws = variables[names[0]]
    dims = [dim for dim in draws.dims if dim not in SAMPLE_DIMS]
    if len(dims) == 2 and ("subject" in dims or draws.sizes[dims[0]] * draws.sizes[dims[1]] > MAX_ROWS):
        return groups.plot_heat_map(draws)
    is_by_group = len(dims) == 1 and dims[0] not in ("feature", "option")
    if is_by_group and draws.sizes[dims[0]] > MAX_ROWS and not is_binary(draws):
        return groups.plot_intervals(draws)
    return plot_against_prior(idata, names[0])


@styled
def choices(idata: Found, *, held_out: bool = False) -> Figure:
    """Draw the observed first steps against the predicted ones, by start and goal, with 90% intervals.

    Parameters
    ----------
    idata : xarray.DataTree, or what `predict_choices` returned
    held_out : bool
        Whether to draw those of a result's held-out trajectories.

    Returns
    -------
    matplotlib.figure.Figure
    """
    found = _analysis(idata, HELD_OUT_CHOICES if held_out else CHOICES, "predict_choices")
    if not found.sizes["choice"]:
        raise InputError("no start and goal has enough trajectories to draw")
    return plot_choices(found)


@styled
def segments(idata: xr.DataTree, trajectories: Iterable[Hashable] | None = None) -> Figure:
    """Draw some trajectories step by step, with the probability of each option and of a decision.

    Parameters
    ----------
    idata : xarray.DataTree
        With the group ``segments``.
    trajectories : sequence of labels, optional
        By default, five distinct routes, from the most use of options to the least.

    Returns
    -------
    matplotlib.figure.Figure
    """
    names = [trajectories] if isinstance(trajectories, str) else trajectories
    return plot_segments(_analysis(idata, "segments", "segment"), idata, names)


@styled
def comparison(idata: Found) -> Figure:
    """Draw how far each model falls short of the best, and what each ingredient adds.

    Parameters
    ----------
    idata : xarray.DataTree, or what `compare` returned

    Returns
    -------
    matplotlib.figure.Figure
    """
    return analyses.plot_comparison(_analysis(idata, "comparison", "compare"))


@styled
def kinds(idata: xr.DataTree) -> Figure:
    """Draw each subject's probability of belonging to each kind.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of a model with kinds.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if KINDS not in idata.children:
        raise InputError("this is no fit of a model with kinds, by bihrl.fit or bihrl.sample")
    return groups.plot_membership(group(idata, KINDS)[MEMBERSHIP])


@styled
def subjects(idata: Found) -> Figure:
    """Draw each subject's evidence for options, and the share of the population that has them.

    Parameters
    ----------
    idata : xarray.DataTree, or what `subject_evidence` returned

    Returns
    -------
    matplotlib.figure.Figure
    """
    return groups.plot_evidence(_analysis(idata, SUBJECTS, "subject_evidence"))


@styled
def priors(idata: Found) -> Figure:
    """Draw the posterior under each of several priors.

    Parameters
    ----------
    idata : xarray.DataTree, or what `side_by_side` returned

    Returns
    -------
    matplotlib.figure.Figure
    """
    return analyses.plot_priors(_analysis(idata, "other_priors", "side_by_side"))


@styled
def predictive(idata: Found, *, prior: bool = False) -> Figure:
    """Draw a predictive check: each statistic's simulated values around the observed one.

    Parameters
    ----------
    idata : xarray.DataTree, or what `predictive_check` returned
    prior : bool
        Whether to draw a result's check of the prior.

    Returns
    -------
    matplotlib.figure.Figure
    """
    return analyses.plot_check(_analysis(idata, "prior_check" if prior else "posterior_check", "predictive_check"))


@styled
def recovery(idata: Found) -> Figure:
    """Draw the recovered parameters against the true ones, and the truth's ranks.

    Parameters
    ----------
    idata : xarray.DataTree, or what `recover` returned

    Returns
    -------
    matplotlib.figure.Figure
    """
    return analyses.plot_recovery(_analysis(idata, "recovery", "recover"))


def traces(idata: xr.DataTree) -> Figure:
    """Draw ArviZ's traces of the log-likelihood, each set's size, and the quantities that mix most slowly.

    Parameters
    ----------
    idata : xarray.DataTree

    Returns
    -------
    matplotlib.figure.Figure
    """
    return chains.plot_traces(_watched(idata))


def ranks(idata: xr.DataTree) -> Figure:
    """Draw ArviZ's rank plots of the quantities of `traces`.

    Parameters
    ----------
    idata : xarray.DataTree

    Returns
    -------
    matplotlib.figure.Figure
    """
    return chains.plot_ranks(_watched(idata))


def ess(idata: xr.DataTree) -> Figure:
    """Draw how the effective sample size of the quantities of `traces` grows with the draws.

    Parameters
    ----------
    idata : xarray.DataTree

    Returns
    -------
    matplotlib.figure.Figure
    """
    return chains.plot_ess(_watched(idata))


def _maps(idata: xr.DataTree) -> list[xr.Dataset]:
    if not (maps := worlds.worlds_in(idata)):
        raise InputError("this result records no map: its world is too large or too tangled, or bihrl did not fit it")
    return maps


def _watched(idata: xr.DataTree) -> xr.Dataset:
    return chains.watched_quantities(idata, diagnose(idata).table)


def _analysis(found: Found, name: str, function: str) -> xr.Dataset:
    if isinstance(found, xr.Dataset):
        return found
    if name not in found.children:
        raise InputError(f"this result has no group {name!r}; add it, as in idata[{name!r}] = bihrl.{function}(...)")
    return group(found, name)
