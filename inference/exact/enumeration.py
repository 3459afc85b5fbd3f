"""The exact posterior of a finite prior."""

import math
import time
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import logsumexp, softmax

from bihrl.inference.exact.member_sums import Table, sum_by_member
from bihrl.inference.exact.shares import with_finite_shares
from bihrl.inference.exact.supports import combinations_of, each_of, support_of
from bihrl.inference.objective.density import UNCOMPILED, CompiledModel, Density, Likelihood, likelihoods_of
from bihrl.inference.results.kinds import KINDS, MEMBERSHIP
from bihrl.inference.results.labelling import labelled
from bihrl.model.agents.inputs import Inputs
from bihrl.model.distributions.observations import only_planner
from bihrl.model.distributions.ops import inputs_of
from bihrl.model.io.labels import unknown
from bihrl.model.kernels.support import INSIDE, OUTSIDE, UNDEFINED
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.runtime.limits import MAX_TABLE_ENTRIES, as_count, require_within
from bihrl.model.runtime.parallel import n_cores, run_pieces
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError
from bihrl.model.support.failures import NOT_CONVERGED, ConvergenceError
from bihrl.model.support.wording import duration

MAX_POINTS = 1_000_000
_POINTS_PER_PIECE = 1000
_TIMED_POINTS = 10
_FEW_POINTS = 64  # the chains have planned for most of so few
_MAX_CHEAP_POINTS = 4096
_MAX_CHEAP_VALUES = 2_000_000  # points × strata × states, which takes about a second


@dataclass(frozen=True, eq=False, repr=False)
class ExactPosterior:
    """Every point of a prior with its posterior probability, as `exact` returns them.

    Attributes
    ----------
    points : xarray.Dataset
        Each free variable, with ``point`` as its first dim. Where subjects were summed out one by one, the points are
        those of what they share, and a subject's own variables hold their means given each. With kinds, the
        points are relabelled as `fit`'s draws are, and ``membership`` gives each subject's probability of each kind.
    probability : xarray.DataArray, dims (point,)
    log_evidence : float
        The log probability of the trajectories, given their first states.
    history : xarray.DataArray, dims (seen, point), or None
        The posterior after the first 0, 1, 2, … trajectories, if it was asked for.
    mean : xarray.Dataset
        Each variable's posterior mean; an indicator's is its probability.
    """

    points: xr.Dataset
    probability: xr.DataArray
    log_evidence: float
    history: xr.DataArray | None

    @cached_property
    def mean(self) -> xr.Dataset:
        """The posterior means."""
        return _means(self.points, self.probability)

    def likeliest_sets(self, var_name: str, *, top: int = 5) -> pd.DataFrame:
        """Return a vector of indicators' likeliest values, as `bihrl.likeliest_sets` does for draws.

        Parameters
        ----------
        var_name : str
        top : int

        Returns
        -------
        pandas.DataFrame
        """
        names = self._set_variables()
        if var_name not in names:
            raise InputError(unknown("vector of indicators", var_name, names))
        values = self.points[var_name]
        return ranked_sets(values.to_numpy(), self.probability.to_numpy(), values[values.dims[-1]].to_numpy(), top)

    def _set_variables(self) -> list[str]:
        vectors = {name: each for name, each in self.points.items() if each.ndim == 2 and KINDS not in each.attrs}
        return [str(name) for name, values in vectors.items() if values.isin([0, 1]).all()]

    def __repr__(self) -> str:
        return f"<ExactPosterior: {self.probability.size:,} points, log evidence {self.log_evidence:.4f}>"


def exact(
    model: pm.Model | None = None,
    *,
    history: bool = False,
    max_points: int = MAX_POINTS,
    executor: Executor | None = None,
    progressbar: bool = False,
) -> ExactPosterior:
    """Enumerate a finite prior, and return its posterior with no sampling error.

    Parameters
    ----------
    model : pymc.Model, optional
        The default is the current one. It observes one `HierarchicalPlanner`, and its free variables are `Subset`,
        Bernoulli, Categorical, DiscreteUniform or Binomial, or the Dirichlet shares of kinds.
    history : bool
        Whether to keep the posterior after each further trajectory too.
    max_points : int
        A larger prior is refused at once, with its size and an estimate of the time. But subjects who are independent
        given what they share are then summed out one by one, so that only one of them counts, unless with `history`.
    executor : concurrent.futures.Executor, optional
        The default is a thread for each processor.
    progressbar : bool

    Returns
    -------
    ExactPosterior
    """
    model = pm.modelcontext(model)
    max_points = as_count(max_points, "max_points", least=1)
    shares = with_finite_shares(model)
    finite, kinds = (shares.model, shares.kinds) if shares else (model, None)
    summed = None if history else sum_by_member(finite, kinds, max_points, executor, progressbar)
    table, terms = summed or _score_prior(finite, history, max_points, executor, progressbar)
    log_joint = terms.cumsum(axis=1).T
    if not np.isfinite(log_joint[-1]).any():
        raise InputError("no point of the prior has a likelihood")
    probability = xr.DataArray(softmax(log_joint, axis=1), {"seen": np.arange(len(log_joint))}, ("seen", "point"))
    last = probability.isel(seen=-1, drop=True)
    if shares:
        table = shares.restored(table, model, last.to_numpy())
    points = _labelled_points(model, table)
    if kinds:
        points[kinds.assignment].attrs[KINDS] = kinds.dim
        points[MEMBERSHIP] = (*points[kinds.assignment].dims, kinds.dim), table[MEMBERSHIP]
    log_evidence = float(logsumexp(log_joint[-1]) - logsumexp(terms[:, 0]))  # a potential leaves the prior unnormalised
    return ExactPosterior(points, last, log_evidence, probability if history else None)


def score_prior(
    model: pm.Model, history: bool, max_points: int, executor: Executor | None, progressbar: bool
) -> tuple[xr.Dataset, Floats]:
    """Return the prior's points, and [point, term]: the log prior, then the log-likelihood, whole or by trajectory."""
    table, terms = _score_prior(model, history, max_points, executor, progressbar)
    return _labelled_points(model, table), terms


def _score_prior(
    model: pm.Model, history: bool, max_points: int, executor: Executor | None, progressbar: bool
) -> tuple[Table, Floats]:
    observation = only_planner(model, "exact")
    supports = {rv.name: support_of(rv) for rv in model.free_RVs}
    if not supports:
        raise InputError("there is nothing to infer: give at least one of theta, omega and beta a prior")
    n_points = math.prod(support.n_points for support in supports.values())
    (likelihood,) = likelihoods_of(model)
    if n_points > as_count(max_points, "max_points", least=1):
        size = f"{n_points:,}" if n_points < 10**15 else f"about 1e{math.log10(n_points):.0f}"
        raise InputError(
            f"the prior has {size} combinations, past the limit of {max_points:,}; they would take about "
            f"{duration(min(n_points, 10**30) * _seconds_a_point(model, likelihood) / n_cores())} here. "
            "Sample it, fix a parameter, or raise max_points (--max-points)"
        )
    width = sum(math.prod(support.shape) for support in supports.values()) + history * len(observation.trajectories)
    require_within(n_points * width, MAX_TABLE_ENTRIES, "table entries")

    points = combinations_of(supports)
    pieces = [
        {name: values[at : at + _POINTS_PER_PIECE] for name, values in points.items()}
        for at in range(0, n_points, _POINTS_PER_PIECE)
    ]
    shared = (CompiledModel(model), likelihood.scorer, history)
    label = "Enumerating" if progressbar else None
    terms = np.concatenate(run_pieces(_score_points, shared, pieces, executor=executor, progress=label))
    if np.isnan(terms).any():
        raise ConvergenceError(f"at {np.isnan(terms).any(axis=1).sum():,} points of the prior, {NOT_CONVERGED}")
    return points, terms


def means_if_cheap(model: pm.Model, density: Density, n_draws: int) -> xr.Dataset | None:
    """Return the free variables' exact posterior means, if they add little to a fit of `n_draws`.

    `density` should share the chains' likelihoods, which remember many of the points. The cost is judged by size and
    not by the clock, so that a fit holds the same on every machine.
    """
    try:
        supports = {rv.name: support_of(rv) for rv in model.free_RVs}
    except InputError:  # the prior is not finite
        return None
    n_points = math.prod(support.n_points for support in supports.values())
    designs = [likelihood.scorer.design for likelihood in density.likelihoods]
    n_values = n_points * sum(len(design.group) * design.planner.n_states for design in designs)
    if n_points > min(n_draws, _MAX_CHEAP_POINTS) or (n_points > _FEW_POINTS and n_values > _MAX_CHEAP_VALUES):
        return None
    points = combinations_of(supports)
    log_joint = [density.unreported(point) for point in each_of(points, density.graph)]
    if np.isnan(log_joint).any():
        return None
    return _means(_labelled_points(model, points), xr.DataArray(softmax(log_joint), dims="point"))


def ranked_sets(vectors: np.ndarray, weights: Floats, labels: np.ndarray, top: int) -> pd.DataFrame:
    """Add up the weights of equal vectors [row, item], and name the members of the heaviest."""
    sets, place = np.unique(np.packbits(vectors.astype(bool), axis=1), axis=0, return_inverse=True)
    probability = np.bincount(place, weights) / weights.sum()
    order = np.argsort(-probability, stable=True)[:top]
    members = [tuple(labels[bits.astype(bool)].tolist()) for bits in np.unpackbits(sets[order], 1, len(labels))]
    return pd.DataFrame({"members": members, "probability": probability[order]})


def _means(points: xr.Dataset, probability: xr.DataArray) -> xr.Dataset:
    return points.map(lambda values: xr.dot(values, probability, dim="point"))


def _labelled_points(model: pm.Model, points: dict[str, np.ndarray]) -> xr.Dataset:
    free = {rv.name: points[rv.name] for rv in model.free_RVs}
    return labelled(model, free, sample_dims=["point"]).drop_vars("point").drop_attrs()


def _score_points(shared: tuple[CompiledModel, Scorer, bool], points: dict[str, np.ndarray]) -> Floats:
    """Return [point, term]: the log prior, and then the log-likelihood, whole or by trajectory."""
    graph, scorer, history = shared
    log_priors = []
    tables = []
    for point in each_of(points, graph):
        log_prior, inputs = graph(point)
        log_priors.append(float(log_prior))
        tables.append(inputs.copied())
    place = np.array([scorer.design.locate_inputs(inputs) for inputs in tables])
    is_scored = (place == INSIDE) & (np.array(log_priors) > -np.inf)
    terms = np.zeros((len(tables), 1 + (len(scorer.design.stratum) if history else 1)))
    terms[:, 0] = log_priors
    terms[place == OUTSIDE, 1:] = -np.inf
    terms[(place == UNDEFINED) & (terms[:, 0] > -np.inf), 1:] = np.nan
    if all(np.array_equal(inputs.step_logp, tables[0].step_logp) for inputs in tables):
        scores = scorer.by_trajectory(np.array([inputs.settings for inputs in tables])[is_scored], tables[0].step_logp)
    else:
        scores = np.array([scorer.by_trajectory(*inputs) for inputs in compress(tables, is_scored)])
        scores = scores.reshape(-1, len(scorer.design.stratum))
    terms[is_scored, 1:] = scores if history else scores.sum(axis=1, keepdims=True)
    return terms


def _seconds_a_point(model: pm.Model, likelihood: Likelihood) -> float:
    from_prior = pm.draw(inputs_of(only_planner(model, "exact").rv), _TIMED_POINTS, 0, **UNCOMPILED)
    times = []
    for tables in zip(*from_prior, strict=True):
        began = time.perf_counter()
        likelihood.by_trajectory(Inputs(*tables))
        times.append(time.perf_counter() - began)
        if sum(times[1:]) > 1:  # the first may have loaded the kernels
            break
    return float(np.median(times[1:]))
