"""Which model predicts unseen trajectories best."""

from collections.abc import Mapping
from concurrent.futures import Executor
from itertools import product
from typing import Any, Literal, NamedTuple

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.utils import ELPDData
from scipy.special import logsumexp

from bihrl.inference.importance import MAX_PARETO_K, weigh
from bihrl.analysis.marginals import SAMPLE_DIMS, group
from bihrl.inference.refits import Lengths, Refitter, failures_in, scores_of
from bihrl.inference.sampling import CHAINS, DRAWS, as_seed, checked_lengths
from bihrl.model.distributions.observations import only_planner
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.labels import unknown
from bihrl.model.support.limits import as_count
from bihrl.model.support.parallel import run_pieces

type By = Literal["loo", "trajectory", "subject"]

_MARGIN = 2  # standard errors by which a more complex model must win
_MAX_R_HAT_OF_TOTAL = 1.05  # of the log-likelihood


class Pointwise(NamedTuple):
    """One model's predictions. Each array runs over the units that were left out in turn."""

    elpd: Floats
    pareto_k: Floats  # NaN where the weights were not smoothed
    n_unreliable: int
    n_plain: int
    r_hat: float
    n_failures: int = 0


def compare(
    models: Mapping[str, pm.Model | xr.DataTree],
    *,
    by: By = "loo",
    folds: int = 5,
    draws: int = DRAWS,
    tune: int | None = None,
    chains: int = CHAINS,
    seed: int | None = None,
    executor: Executor | None = None,
    progressbar: bool = False,
) -> xr.Dataset:
    """Rank models of the same trajectories by how well they predict those that were left out, through ``az.compare``.

    Parameters
    ----------
    models : mapping from a name to a pymc.Model or a fit
        From the simplest on, as `rivals` gives them. Models are fitted here.
    by : {"loo", "trajectory", "subject"}
        ``"loo"`` is PSIS-LOO over trajectories; where the draws hold too few distinct values to smooth, it uses plain
        weights. The others refit each model with a fold of trajectories, or of whole subjects, held out.
    folds : int
    draws, tune, chains, seed, executor, progressbar
        As in `sample`.

    Returns
    -------
    xarray.Dataset, dims (model,)
        The best comes first, with ``elpd`` and its ``se``, the shortfall ``elpd_diff`` and its ``dse``, the largest
        ``pareto_k``, and a ``note`` on anything doubtful. ``elpd_i`` has the dims (model, unit). The attribute
        ``chosen`` is the first of `models` that is within two standard errors of the best.
    """
    if by not in ("loo", "trajectory", "subject"):
        raise ValueError(unknown("value of by", by, ("loo", "trajectory", "subject")))
    if len(models) < 2 or not all(isinstance(given, pm.Model | xr.DataTree) for given in models.values()):
        raise ValueError("compare needs a mapping of at least two models or fits")
    unfitted = {name: given for name, given in models.items() if isinstance(given, pm.Model)}
    if by != "loo" and len(unfitted) < len(models):
        raise ValueError(f"comparing by held-out {by} refits, so it needs the models and not their fits")
    if len(set(map(_states_of, models.values())) - {None}) > 1:
        raise ValueError("the models must all observe the same trajectories, in the same order")
    lengths = Lengths(*checked_lengths(draws, tune, chains))
    seed = as_seed(seed)
    rng = np.random.default_rng(seed)
    unit, fold = (None, np.array([-1])) if by == "loo" else _folds(next(iter(unfitted.values())), by, folds, rng)

    refitters = {name: Refitter(model, "compare") for name, model in unfitted.items()}
    fits = list(product(refitters, np.unique(fold).tolist()))
    pieces = [(*fit, fit_rng) for fit, fit_rng in zip(fits, rng.spawn(len(fits)), strict=True)]
    shared = (refitters, lengths, unit, fold)
    label = "Comparing" if progressbar else None
    parts = run_pieces(_predict_fold, shared, pieces, executor=executor, progress=label)
    scored = {}
    for name, given in models.items():
        by_fold = [part for (fitted_name, _), part in zip(fits, parts, strict=True) if fitted_name == name]
        if isinstance(given, xr.DataTree):
            scored[name] = leave_one_out(_scores_in(given, name))
        else:
            scored[name] = by_fold[0]._replace(
                elpd=np.sum([part.elpd for part in by_fold], axis=0),
                r_hat=max(part.r_hat for part in by_fold),
                n_failures=sum(part.n_failures for part in by_fold),
            )
    return ranked(scored).assign_attrs(by=by, seed=seed)


def leave_one_out(scores: Floats) -> Pointwise:
    """Estimate each trajectory's LOO density from log-likelihoods [chain, draw, trajectory]."""
    by_trajectory = scores.reshape(-1, scores.shape[-1]).T
    all_weights = [weigh(-by_draw) for by_draw in by_trajectory]
    elpd = [logsumexp(by_draw + weights.log) for by_draw, weights in zip(by_trajectory, all_weights, strict=True)]
    pareto_k = np.array([weights.pareto_k for weights in all_weights])
    n_unreliable = sum(not weights.is_reliable for weights in all_weights)
    n_plain = int((np.isnan(pareto_k) & (np.ptp(by_trajectory, axis=1) > 0)).sum())
    return Pointwise(np.array(elpd), pareto_k, n_unreliable, n_plain, _r_hat(scores.sum(axis=-1)))


def ranked(scored: Mapping[str, Pointwise]) -> xr.Dataset:
    """Hand the predictions to ArviZ, and choose among them."""
    if len({len(pointwise.elpd) for pointwise in scored.values()}) > 1 or len(next(iter(scored.values())).elpd) < 2:
        raise ValueError("the models must all observe the same trajectories, and at least two")
    # The default, stacking, takes each exp(elpd_i), which is 0 for a long trajectory.
    elpds = {name: _for_arviz(pointwise) for name, pointwise in scored.items()}
    table = az.compare(elpds, "pseudo-bma", round_to="none")
    table = table[["elpd", "se", "elpd_diff", "dse"]].astype(float).rename_axis("model")
    table["elpd_diff"] = table["elpd_diff"].abs()
    table["pareto_k"] = [pd.Series(scored[name].pareto_k).max() for name in table.index]
    columns = {name: ("model", column.to_numpy()) for name, column in table.items()}
    result = xr.Dataset(columns, {"model": list(table.index)})
    result["note"] = ("model", [_note(scored[name]) for name in table.index])
    result["elpd_i"] = (("model", "unit"), [scored[name].elpd for name in table.index])
    chosen = next(name for name in scored if table["elpd_diff"][name] <= _MARGIN * table["dse"][name])
    return result.assign_attrs(chosen=chosen)


def _for_arviz(pointwise: Pointwise) -> ELPDData:
    elpd = pointwise.elpd
    n = len(elpd)
    by_unit = {"elpd_i": elpd, "pareto_k": np.nan_to_num(pointwise.pareto_k)}
    sizes: dict[str, Any] = {"p": np.nan, "n_samples": 1, "n_data_points": n, "good_k": MAX_PARETO_K}
    arrays: dict[str, Any] = {name: xr.DataArray(values, dims="unit") for name, values in by_unit.items()}
    return ELPDData("loo", elpd.sum(), np.sqrt(n * elpd.var(ddof=1)), scale="log", warning=False, **sizes, **arrays)


def _note(pointwise: Pointwise) -> str:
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
    return "; ".join(notes)


def _r_hat(totals: Floats) -> float:
    if min(totals.shape) < 2 or totals.shape[1] < 4 or not np.ptp(totals.round(9)):
        return 1.0
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(az.rhat(xr.DataArray(totals, dims=SAMPLE_DIMS, name="total"), method="split"))


def _folds(model: pm.Model, by: By, folds: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return each trajectory's unit, and each unit's fold."""
    observation = only_planner(model, "compare")
    if by == "subject" and any(trajectory.subject is None for trajectory in observation.trajectories):
        raise ValueError("comparing by held-out subject needs a subject for every trajectory")
    subject = observation.encoded.subject
    unit = np.unique(subject, return_inverse=True)[1] if by == "subject" else np.arange(len(subject))
    if not unit.any():
        raise ValueError(f"there is no second {by} to hold out")
    # Dealing a subject's trajectories round the folds leaves some of them in every training set.
    order = np.lexsort(
        [rng.random(unit.max() + 1), *([subject] if by == "trajectory" and len(set(subject)) < len(subject) else [])]
    )
    return unit, np.argsort(order) % as_count(folds, "folds", least=2)


def _predict_fold(
    shared: tuple[dict[str, Refitter], Lengths, Ints | None, Ints], piece: tuple[str, int, np.random.Generator]
) -> Pointwise:
    """Fit one model without one fold. The elpd is 0 for the units of other folds."""
    refitters, lengths, unit, fold = shared
    name, left_out, rng = piece
    refitter = refitters[name]
    included = None if unit is None else fold[unit] != left_out
    chains = refitter.fit(refitter.likelihood(refitter.rows, included), lengths, rng)
    scores = scores_of(chains)
    if unit is None:
        return leave_one_out(scores)._replace(n_failures=failures_in(chains))
    by_unit = np.array([np.bincount(unit, by_trajectory) for by_trajectory in np.concatenate(scores)])
    elpd = np.where(fold == left_out, logsumexp(by_unit, axis=0) - np.log(len(by_unit)), 0)
    r_hat = _r_hat(scores[..., included].sum(axis=-1))
    return Pointwise(elpd, np.full(len(elpd), np.nan), 0, 0, r_hat, failures_in(chains))


def _scores_in(idata: xr.DataTree, name: str) -> Floats:
    found = list(group(idata, "log_likelihood").values())
    if len(found) != 1 or found[0].ndim != 3:
        raise ValueError(f"the fit {name!r} needs one log-likelihood by trajectory; run pm.compute_log_likelihood")
    return found[0].transpose(*SAMPLE_DIMS, ...).to_numpy()


def _states_of(given: pm.Model | xr.DataTree) -> tuple[str, ...] | None:
    if isinstance(given, pm.Model):
        trajectories = only_planner(given, "compare").trajectories
        return tuple(str(state) for trajectory in trajectories for state in trajectory.states)
    observed = group(given, "observed_data")
    return tuple(observed["state"].to_numpy()) if "state" in observed else None
