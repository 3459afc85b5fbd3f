"""Which model predicts unseen trajectories best."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bihrl.analysis.checks.counts import Counts
from bihrl.analysis.checks.held_out import baselines, predictive_scores, tabulate
from bihrl.analysis.comparison.account import gains_of
from bihrl.analysis.comparison.extras import INGREDIENTS
from bihrl.analysis.comparison.pointwise import Pointwise, leave_one_out
from bihrl.analysis.comparison.ranking import COUNTS, UNDECIDED, Ranking, Role
from bihrl.analysis.comparison.validation import FOLDS, By, Say, Split, Validation, refitter_of
from bihrl.analysis.comparison.verdict import describe_comparison
from bihrl.analysis.diagnostics.convergence import quantity_name
from bihrl.analysis.diagnostics.fits import have_same_data, warn_unless_converged
from bihrl.analysis.results.marginals import labels_of
from bihrl.inference.fitting.methods import CHAINS, LAPLACE, Lengths, Method, Start
from bihrl.inference.fitting.sampling import as_seed, method_of, require_draws
from bihrl.inference.results.draws import SAMPLE_DIMS, group
from bihrl.inference.results.labelling import labelled
from bihrl.inference.results.records import HAS_STEP_TIMES
from bihrl.inference.results.totals import Total, clusters_of, subjects_numbered
from bihrl.model.distributions.observations import Observation, only_planner
from bihrl.model.io.labels import unknown
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.errors import InputError

_MOST_DESCRIBED = 3
_DRAWS_OF_NEW_SUBJECTS = 100  # at least


def compare(
    models: Mapping[str, pm.Model | xr.DataTree],
    *,
    by: By = "loo",
    folds: int = FOLDS,
    counts: bool = False,
    method: Method = "auto",
    draws: int | None = None,
    tune: int | None = None,
    chains: int = CHAINS,
    start: Start = None,
    seed: int | None = None,
    executor: Executor | None = None,
    progressbar: bool = False,
) -> xr.Dataset:
    """Rank models of the same trajectories by how well they predict those that were left out, and choose one.

    Parameters
    ----------
    models : mapping from a name to a pymc.Model or a fit
        From the simplest on, as `rivals` gives them. They may differ in options, worlds, features or planners. Models
        are fitted here, to the choices alone. So a fit with step times is ranked only against other such fits.
    by : {"loo", "trajectory", "subject"}
        The last two refit each model with a fold of trajectories, or of whole subjects, held out. ``"loo"`` does as
        ``"trajectory"``, except that a model with draws gets PSIS-LOO (Vehtari et al. 2017) where that is reliable.
    folds : int
    counts : bool
        Whether to add a last row, ``"counts"``: a table of what followed each run of states. It is never chosen. Where
        its ``elpd_diff`` is negative, the best model misses that much of what can be predicted.
    method, draws, tune, chains, start, seed, executor, progressbar
        As in `fit`, but under ``"auto"`` a model whose variables are all real predicts from its mode. Chains that
        disagree are run again for four times as long. Each model takes from `start` the variables that it has.

    Returns
    -------
    xarray.Dataset, dims (model, unit, ingredient)
        The best model comes first, with ``elpd`` and its ``se``, the shortfall ``elpd_diff`` and its ``dse``, the
        largest ``pareto_k``, a ``note``, ``has_options``, and leading estimates as ``fitted``. ``elpd_i`` is by unit.
        With eight subjects or more, standard errors are over subjects. ``gain`` and ``gain_se`` say what each
        ingredient of `rivals` adds.

        A lead is *clear* if it passes both 4 nats and two standard errors. The attribute ``chosen`` has options only if
        it clearly leads every flat model, and is the first on its side that no other there clearly leads. It is
        ``"undecided"``, with a ``reason``, if that rests on an estimate that cannot be trusted. The ``margin`` of the
        ``contender`` over the flat ``rival``, with its ``margin_se``, is what decided. ``summary`` says all in words.
    """
    if by not in ("loo", "trajectory", "subject"):
        raise InputError(unknown("value of by", by, ("loo", "trajectory", "subject")))
    if len(models) < 2 or not all(isinstance(given, pm.Model | xr.DataTree) for given in models.values()):
        raise InputError("compare needs a mapping of at least two models or fits")
    fits = {name: given for name, given in models.items() if isinstance(given, xr.DataTree)}
    if by != "loo" and fits:
        raise InputError(f"comparing by held-out {by} refits, so it needs the models and not their fits")
    if not have_same_data(models.values()):
        raise InputError("the models must all observe the same trajectories, in the same order")
    if UNDECIDED in models:
        raise InputError(f"no model may be called {UNDECIDED!r}, which is a verdict")
    if counts and (COUNTS in models or len(fits) == len(models)):
        raise InputError(f"the table of counts needs a model, to know the world, and none that is called {COUNTS!r}")
    timed = [name for name, idata in fits.items() if HAS_STEP_TIMES in group(idata, "log_likelihood").attrs]
    if timed and (untimed := [name for name in models if name not in timed]):
        raise InputError(
            f"the fit {timed[0]!r} is of step times too, and {untimed[0]!r} is scored on the choices alone; "
            "pass the first's model in place of its fit, and it is fitted again without them"
        )
    known = dict.fromkeys(rv.name for name in models if name not in fits for rv in models[name].unobserved_RVs)
    if strays := [name for name in start or () if name not in known]:
        raise InputError(f"start: {unknown('free variable', strays[0], known)}")
    for name, idata in fits.items():
        require_draws(method_of(idata), "compare")
        warn_unless_converged(idata, f"the fit {name!r}")
    plan = Plan(by, folds, method, Lengths(draws, tune, chains), as_seed(seed), counts, dict.fromkeys(models, start))
    found = run_comparison(models, plan, executor, progressbar)
    return found.assign_attrs(summary=describe_comparison(found))


class Plan(NamedTuple):
    """How to compare; see `compare`."""

    by: By
    folds: int
    method: Method
    lengths: Lengths
    seed: int
    counts: bool
    starts: Mapping[str, Start]  # by model


def run_comparison(
    models: Mapping[str, pm.Model | xr.DataTree],
    plan: Plan,
    executor: Executor | None,
    progressbar: bool,
    say: Say = None,
    rebuild: Callable[[Bools], Mapping[str, pm.Model]] | None = None,
    held_out: Mapping[str, pm.Model] | None = None,
) -> xr.Dataset:
    """Compare checked models. `say` hears of each fit.

    `rebuild` gives the models that depend on the training set. `held_out` has the same models of other trajectories.
    """
    unfitted = {name: given for name, given in models.items() if isinstance(given, pm.Model)}
    fits = {name: given for name, given in models.items() if name not in unfitted}
    split_rng, fit_rng, account_rng, held_out_rng = np.random.default_rng(plan.seed).spawn(4)
    scored = {name: leave_one_out(_scores_in(idata, name)) for name, idata in fits.items()}
    posteriors = {name: group(idata, "posterior") for name, idata in fits.items()}
    methods = [method_of(idata) for idata in fits.values()]
    if unfitted:
        observation = only_planner(next(iter(unfitted.values())), "compare")
        split = Split.of(observation.trajectories, plan.by, plan.folds, split_rng)
        validation = _compiled(unfitted, plan, split, rebuild)._replace(needs_whole=bool(held_out))
        scored |= validation.run(fit_rng, executor, "Comparing" if progressbar else None, say)
        posteriors |= {name: _as_posterior(model, scored[name].draws) for name, model in unfitted.items()}
        methods += [refitter.fitter.method for refitter in validation.refitters.values()]
    sizes = {len(pointwise.elpd) for pointwise in scored.values()}
    if len(sizes) > 1 or min(sizes) < 2:
        raise InputError("the models must all observe the same trajectories, and at least two")
    subject = split.subject if unfitted else _subjects_in(next(iter(fits.values())), min(sizes))
    roles = {name: Role.of(given) for name, given in models.items()}
    ranking = Ranking({name: scored[name] for name in models}, roles, clusters_of(subject))

    table = _table(ranking, posteriors)
    if np.array_equal(ranking.cluster, subject):
        table.attrs["subjects"] = int(subject.max()) + 1
    if unfitted:
        table = _with_baselines(table, observation, split, ranking, as_row=plan.counts)
    if held_out:
        table = _with_held_out(table, held_out, posteriors, held_out_rng)
    if unfitted and table.attrs["chosen"] != UNDECIDED:
        explained, gains = gains_of(validation, ranking, table.attrs["chosen"], account_rng, executor)
        table = _with_gains(table, explained, gains, posteriors[explained]) if gains else table
    by_folds = [each.is_by_folds for each in scored.values()]
    by = "trajectory" if plan.by == "loo" and all(by_folds) else plan.by
    return table.assign_attrs(
        by=by, has_folds=int(any(by_folds)), seed=plan.seed, is_approximate=int(LAPLACE in methods)
    )


def _compiled(
    models: Mapping[str, pm.Model], plan: Plan, split: Split, rebuild: Callable[[Bools], Mapping[str, pm.Model]] | None
) -> Validation:
    compiled = cache(lambda name, model: refitter_of(name, model, "compare", plan.method, plan.starts[name]))
    retrained = {
        (name, fold): compiled(name, model)
        for fold in split.folds
        for name, model in (rebuild(split.without(fold)) if rebuild else {}).items()
    }
    refitters = {name: compiled(name, model) for name, model in models.items()}
    return Validation(refitters, split, plan.lengths.checked(), retrained=retrained)


def _table(ranking: Ranking, posteriors: Mapping[str, xr.Dataset]) -> xr.Dataset:
    order = ranking.in_order(ranking.scored)
    rows = [
        _row(name, ranking.scored[name], ranking, bool(ranking.roles[name].options), _describe(posteriors[name]))
        for name in order
    ]
    table = xr.concat(rows, "model").assign_coords(cluster=("unit", ranking.cluster))
    verdict = ranking.verdict()
    table.attrs = {name: value for name, value in verdict._asdict().items() if value}
    if verdict.rival:
        margin = ranking.lead(verdict.contender, verdict.rival)
        table.attrs |= {"margin": margin.value, "margin_se": margin.se}
    return table


def _row(name: str, scored: Pointwise, ranking: Ranking, has_options: bool, fitted: str) -> xr.Dataset:
    total = Total.of(scored.elpd, ranking.cluster)
    behind = Total.of(ranking.scored[ranking.in_order(ranking.scored)[0]].elpd - scored.elpd, ranking.cluster)
    row = {"elpd": total.value, "se": total.se, "elpd_diff": behind.value, "dse": behind.se}
    row |= {"pareto_k": scored.pareto_k, "has_options": has_options}
    words = {"note": "; ".join(filter(None, [scored.doubt, *scored.notes])), "fitted": fitted}
    columns: dict[str, Any] = {key: ("model", [value]) for key, value in (row | words).items()}
    return xr.Dataset(columns | {"elpd_i": (("model", "unit"), [scored.elpd])}, {"model": [name]})


def _with_baselines(
    table: xr.Dataset, observation: Observation, split: Split, ranking: Ranking, *, as_row: bool
) -> xr.Dataset:
    """Add what the counts and chance lose, in nats a step. The counts leave out what the models did."""
    counts = Counts(observation)
    if any(scored.is_by_folds for scored in ranking.scored.values()):
        by_fold = [split.elpd(fold, counts.scores(split.without(fold), split.unit)[None]) for fold in split.folds]
        elpd = np.sum(by_fold, axis=0)
    else:
        elpd = counts.scores(np.ones(len(split.unit), bool), split.unit)
    if as_row:
        row = _row(COUNTS, Pointwise(elpd, notes=("a baseline, which is never chosen",)), ranking, False, "")
        table = xr.concat([table, row.assign_coords(cluster=table["cluster"])], "model")
    steps = max(len(observation.encoded.decisions), 1)
    return table.assign_attrs(steps=steps, counts=-elpd.sum() / steps, chance=-counts.by_chance().sum() / steps)


def _with_held_out(
    table: xr.Dataset, models: Mapping[str, pm.Model], posteriors: Mapping[str, xr.Dataset], rng: np.random.Generator
) -> xr.Dataset:
    """Add each model's loss on other trajectories, in nats a step, and its total shortfall there."""
    observation = only_planner(next(iter(models.values())), "compare")
    scores = {}
    for name, model in models.items():
        posterior = posteriors[name]
        if posterior.sizes.get("draw") == 1:
            posterior = posterior.isel(draw=[0] * _DRAWS_OF_NEW_SUBJECTS)
        scores[name] = predictive_scores(xr.DataTree.from_dict({"posterior": posterior}), model, rng)
    best = max(scores.values(), key=lambda elpd: np.nan_to_num(elpd.sum(), nan=-np.inf))
    others = baselines(observation)
    scores[COUNTS] = others[COUNTS]
    cluster = clusters_of(subjects_numbered([trajectory.subject for trajectory in observation.trajectories]))
    losses = {name: tabulate(elpd, observation.trajectories).nats_per_step for name, elpd in (scores | others).items()}
    names = table["model"].to_numpy()
    behind = [Total.of(best - scores[name], cluster) for name in names]
    columns = {
        "held_out": ("model", [losses[name] for name in names]),
        "held_out_diff": ("model", [each.value for each in behind]),
        "held_out_dse": ("model", [each.se for each in behind]),
    }
    return table.assign(columns).assign_attrs({f"held_out_{name}": losses[name] for name in others})


def _with_gains(table: xr.Dataset, explained: str, gains: Mapping[str, Total], posterior: xr.Dataset) -> xr.Dataset:
    shown = [INGREDIENTS[name].shown if name in INGREDIENTS else () for name in gains]
    values = [*zip(*gains.values(), strict=True), [_describe(posterior, names) for names in shown]]
    columns = zip(["gain", "gain_se", "matters", "estimates"], values, strict=True)
    table = table.assign({name: ("ingredient", list(column)) for name, column in columns})
    return table.assign_coords(ingredient=list(gains)).assign_attrs(explained=explained)


def _as_posterior(model: pm.Model, draws: Mapping[str, np.ndarray]) -> xr.Dataset:
    return labelled(model, {name: values[None] for name, values in draws.items()}) if draws else xr.Dataset()


def _describe(posterior: xr.Dataset, names: Iterable[str] | None = None) -> str:
    """Give the means of the largest entries of each variable that is a number or a vector."""
    parts = []
    for name in map(str, posterior) if names is None else names:
        if name in posterior and posterior[name].ndim <= 3 and not name.endswith(("_difference", "_root", "_factor")):
            means = pd.Series(np.ravel(posterior[name].mean(SAMPLE_DIMS)), labels_of(posterior[name]))
            leading = means.iloc[np.argsort(-abs(means.to_numpy()), stable=True)[:_MOST_DESCRIBED]]
            parts += [f"{quantity_name(name, str(label))} = {mean:.2g}" for label, mean in leading.items()]
    return ", ".join(parts)


def _subjects_in(idata: xr.DataTree, n_trajectories: int) -> Ints:
    named = group(idata, "observed_data").get("subject")
    return subjects_numbered([None] * n_trajectories if named is None else [each or None for each in named.data])


def _scores_in(idata: xr.DataTree, name: str) -> Floats:
    found = list(group(idata, "log_likelihood").values())
    if len(found) != 1 or found[0].ndim != 3:
        raise InputError(f"the fit {name!r} needs one log-likelihood by trajectory; run pm.compute_log_likelihood")
    return found[0].transpose(*SAMPLE_DIMS, ...).to_numpy()
