"""How well a fit predicts trajectories that it never saw."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors
from scipy.special import logsumexp

from bihrl.analysis.checks.counts import Counts
from bihrl.analysis.diagnostics.fits import warn_unless_converged
from bihrl.inference.objective.density import UNCOMPILED
from bihrl.inference.results.draws import SAMPLE_DIMS, group, scores_at
from bihrl.model.agents.agent import PARAMETERS
from bihrl.model.agents.chronology import with_goals_of
from bihrl.model.data.trajectories import Trajectory, distinct_ids
from bihrl.model.distributions.hierarchical_planner import HierarchicalPlanner
from bihrl.model.distributions.observations import Observation, only_planner
from bihrl.model.distributions.tensors import shape_of
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError
from bihrl.model.support.failures import ConvergenceWarning
from bihrl.model.support.wording import count

HELD_OUT = "held_out"
_SCORES_AT_A_TIME = 2_000_000  # draws × trajectories


def score_held_out(idata: xr.DataTree, model: pm.Model, *, seed: int | None = None) -> xr.Dataset:
    """Score a fit on trajectories that it did not see: the log of each one's likelihood, averaged over the draws.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of the training trajectories.
    model : pymc.Model
        The same model, built on the held-out trajectories. Their tasks and goals may be new. Its variables take the
        fit's draws by name and by label. The entries of a label that the fit lacks, such as a new subject's, are drawn
        from the prior given the rest of each draw, which is to say from the fitted population.
    seed : int, optional
        For those entries.

    Returns
    -------
    xarray.Dataset, dims (trajectory,)
        ``elpd`` is that logarithm, and ``length`` the number of steps. The attribute ``steps`` is their total,
        ``nats_per_step`` is minus the total ``elpd`` divided by it, and ``se`` is its standard error over trajectories.
        ``chance`` and ``counts`` are the same loss under an even choice, and under a table of what followed each run
        of states. That counts the model's ``history``, so pass the training trajectories as that; without any, it
        counts the other held-out ones. A trajectory for which planning did not converge has NaN, and so have the
        totals.
    """
    warn_unless_converged(idata, "the fit")
    return held_out_scores(idata, model, np.random.default_rng(seed))


def held_out_scores(idata: xr.DataTree, model: pm.Model, rng: np.random.Generator) -> xr.Dataset:
    """See `score_held_out`, which also warns of a fit that did not converge."""
    observation = only_planner(model, "score_held_out")
    table = tabulate(predictive_scores(idata, model, rng), observation.trajectories)
    others = baselines(observation)
    return table.assign_attrs({name: float(-elpd.sum() / table.steps) for name, elpd in others.items()})


def baselines(observation: Observation) -> dict[str, Floats]:
    """Score held-out trajectories by the counts of their history, or else of one another, and by chance."""
    arguments = observation.arguments()
    history, n_held_out = list(arguments["history"]), len(observation.trajectories)
    with pm.Model(model=None) as model, warnings.catch_warnings(action="ignore"):  # they are about fitting it
        mdp = with_goals_of(history, arguments["mdp"])
        HierarchicalPlanner("all", mdp, beta=0, observed=[*observation.trajectories, *history])
    counts = Counts(only_planner(model, "score_held_out"))
    each = np.arange(n_held_out + len(history))
    scores = counts.scores(each >= (n_held_out if history else 0), each)
    return {"counts": scores[:n_held_out], "chance": counts.by_chance()[:n_held_out]}


def predictive_scores(idata: xr.DataTree, model: pm.Model, rng: np.random.Generator) -> Floats:
    """Return the log of each trajectory's likelihood, averaged over the draws of a fit of others."""
    observation = only_planner(model, "score_held_out")
    scorer = observation.scorer()
    draws = draws_by_label(idata, model, rng)
    n_trajectories = len(observation.trajectories)
    batch = max(_SCORES_AT_A_TIME // max(n_trajectories, 1), 1)
    total = np.full(n_trajectories, -np.inf)
    n_failed = 0
    for first in range(0, len(draws), batch):
        scores = scores_at(model, scorer, draws[first : first + batch])
        n_failed += int(np.isnan(scores).any(axis=1).sum())
        with np.errstate(invalid="ignore"):
            total = np.logaddexp(total, logsumexp(scores, axis=0))
    if n_failed:
        warnings.warn(
            f"under {count(n_failed, 'draw')}, planning for some held-out trajectories did not converge, so they "
            "have no score; raise max_sweeps",
            ConvergenceWarning,
            stacklevel=4,
        )
    return total - np.log(len(draws))


def tabulate(elpd: Floats, trajectories: Sequence[Trajectory]) -> xr.Dataset:
    """Return the group ``held_out`` of a result, given each trajectory's log predictive probability."""
    lengths = np.array([trajectory.n_steps for trajectory in trajectories], np.int64)
    if not (steps := int(lengths.sum())):
        raise InputError("the held-out trajectories have no step to score")
    nats_per_step = float(-elpd.sum() / steps)
    with np.errstate(invalid="ignore", divide="ignore"):  # of one trajectory, or an impossible one, there is none
        se = np.sqrt(((elpd + nats_per_step * lengths) ** 2).sum() * len(elpd) / np.float64(len(elpd) - 1)) / steps
    subjects = ["" if trajectory.subject is None else str(trajectory.subject) for trajectory in trajectories]
    return xr.Dataset(
        {"elpd": ("trajectory", elpd), "length": ("trajectory", lengths)},
        {"trajectory": distinct_ids(trajectories), "subject": ("trajectory", subjects)},
        {"steps": steps, "nats_per_step": nats_per_step, "se": float(se)},
    )


def draws_by_label(idata: xr.DataTree, model: pm.Model, rng: np.random.Generator) -> list[list[Any]]:
    """Return the values of `model`'s free variables at each draw of a fit of other trajectories."""
    posterior = group(idata, "posterior")
    columns: dict[Any, np.ndarray] = {}
    for rv in model.free_RVs:  # each comes after those that its prior depends on
        if rv.name not in posterior:
            raise InputError(f"the result's posterior has no {rv.name}, so it is not a fit of this model")
        values = _aligned(posterior[rv.name], rv, model)
        if (is_new := np.isnan(values)).any():
            values = np.where(is_new, _from_population(rv, model, columns, len(values), rng), values)
        columns[rv] = values.astype(rv.dtype)
    return [list(draw) for draw in zip(*columns.values(), strict=True)] or [[]]


def _aligned(drawn: xr.DataArray, rv: Any, model: pm.Model) -> Floats:
    """Return draws [draw, ...] in the order of the model's labels, with NaN for those that the fit lacks."""
    drawn = drawn.transpose(*SAMPLE_DIMS, ...).astype(float)
    dims = drawn.dims[2:]
    joint = dims[len(dims) - rv.owner.op.ndim_supp :]  # their entries cannot be drawn one by one
    for dim in dims:
        if model.coords.get(dim) is None:
            continue
        fitted = list(map(str, drawn[dim].to_numpy()))
        wanted = list(map(str, model.coords[dim]))
        is_planners = dim in {parameter.axis for parameter in PARAMETERS.values()}
        if (is_planners and set(wanted) != set(fitted)) or (dim in joint and not set(wanted) <= set(fitted)):
            raise InputError(f"the result's {rv.name} has other labels on {dim!r} than the model's")
        drawn = drawn.assign_coords({dim: fitted}).reindex({dim: wanted})
    if drawn.shape[2:] != shape_of(rv):
        raise InputError(
            f"{rv.name} has the shape {drawn.shape[2:]} in the result and {shape_of(rv)} in the model; "
            "give it dims with labels, by which they can be matched"
        )
    return np.concatenate(drawn.to_numpy())


def _from_population(
    rv: Any, model: pm.Model, earlier: dict[Any, np.ndarray], n_draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw a variable from its prior, once for each draw of the variables before it."""
    if rv in ancestors(model.potentials):
        raise InputError(f"{rv.name} has labels that the fit lacks, and a potential keeps them from being drawn")
    draw = pm.compile(list(earlier), rv, random_seed=int(rng.integers(2**32)), on_unused_input="ignore", **UNCOMPILED)
    return np.array([draw(*(values[at] for values in earlier.values())) for at in range(n_draws)])
