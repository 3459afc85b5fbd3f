"""Which model predicts unseen trajectories best."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import cache
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import logsumexp

from bihrl.analysis.comparison.counts import Counts
from bihrl.analysis.comparison.pointwise import Pointwise, leave_one_out, r_hat_of
from bihrl.analysis.comparison.ranking import COUNTS, ranked
from bihrl.analysis.diagnostics.convergence import quantity_name
from bihrl.analysis.diagnostics.fits import have_same_data, warn_unless_converged
from bihrl.analysis.results.marginals import labels_of
from bihrl.inference.fitting.methods import CHAINS, LAPLACE, Lengths, Method, Start
from bihrl.inference.fitting.refits import Refitter
from bihrl.inference.fitting.sampling import as_seed, method_of, require_draws
from bihrl.inference.results.draws import SAMPLE_DIMS, group
from bihrl.inference.results.records import HAS_STEP_TIMES
from bihrl.model.distributions.observations import only_planner
from bihrl.model.distributions.variants import choices_alone
from bihrl.model.io.labels import unknown
from bihrl.model.runtime.limits import as_count
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.support.wording import duration

type By = Literal["loo", "trajectory", "subject"]

_MOST_DESCRIBED = 3


def compare(
    models: Mapping[str, pm.Model | xr.DataTree],
    *,
    by: By = "loo",
    folds: int = 5,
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
    """Rank models of the same trajectories by how well they predict those that were left out, through ``az.compare``.

    Parameters
    ----------
    models : mapping from a name to a pymc.Model or a fit
        From the simplest on, as `rivals` gives them. They may differ in options, worlds, features or planners. Models
        are fitted here, to the choices alone. So a fit with step times is ranked only against other such fits.
    by : {"loo", "trajectory", "subject"}
        ``"loo"`` is PSIS-LOO over trajectories; where the draws hold too few distinct values to smooth, it uses plain
        weights. The others refit each model with a fold of trajectories, or of whole subjects, held out.
    folds : int
    counts : bool
        Whether to add a last row, ``"counts"``: a table of what followed each run of states. It is never chosen. Where
        its ``elpd_diff`` is negative, the best model misses that much of what can be predicted.
    method, draws, tune, chains, start, seed, executor, progressbar
        As in `fit`. Each model takes from `start` the variables that it has.

    Returns
    -------
    xarray.Dataset, dims (model,)
        The best comes first, with ``elpd`` and its ``se``, the shortfall ``elpd_diff`` and its ``dse``, the largest
        ``pareto_k``, and a ``note`` on anything doubtful. ``elpd_i`` has the dims (model, unit). The attribute
        ``chosen`` is the first of `models` that is within 4 nats or two standard errors of the best. ``fitted`` gives
        leading posterior means. If some names begin with ``options`` and some with ``flat``, the attributes
        ``contender`` and ``rival`` name the best of each, and ``margin`` and ``margin_se`` say how far the first is
        ahead.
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
    if counts and (COUNTS in models or len(fits) == len(models)):
        raise InputError(f"the table of counts needs a model, to know the world, and none that is called {COUNTS!r}")
    timed = [name for name, idata in fits.items() if HAS_STEP_TIMES in group(idata, "log_likelihood").attrs]
    if timed and (untimed := [name for name in models if name not in timed]):
        raise InputError(
            f"the fit {timed[0]!r} is of step times too, and {untimed[0]!r} is scored on the choices alone; "
            "pass the first's model in place of its fit, and it is fitted again without them"
        )
    known = dict.fromkeys(rv.name for name in models if name not in fits for rv in models[name].free_RVs)
    if strays := [name for name in start or () if name not in known]:
        raise InputError(f"start: {unknown('free variable', strays[0], known)}")
    for name, idata in fits.items():
        warn_unless_converged(idata, f"the fit {name!r}")
    plan = Plan(by, folds, method, Lengths(draws, tune, chains), as_seed(seed), counts, dict.fromkeys(models, start))
    return run_comparison(models, plan, executor, progressbar)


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
    say: Callable[[str], object] | None = None,
    rebuild: Callable[[Bools], Mapping[str, pm.Model]] | None = None,
) -> xr.Dataset:
    """Compare checked models. `say` hears of each fit; `rebuild` gives the models that depend on the training set."""
    unfitted = {name: given for name, given in models.items() if isinstance(given, pm.Model)}
    for given in models.values():
        require_draws(method_of(given) if isinstance(given, xr.DataTree) else plan.method, "compare")
    lengths = plan.lengths.checked()
    rng = np.random.default_rng(plan.seed)
    unit, fold = None, np.array([-1])
    if plan.by != "loo":
        unit, fold = _folds(next(iter(unfitted.values())), plan.by, plan.folds, rng)

    compiled = cache(lambda name, model: refitter_of(name, model, "compare", plan.method, plan.starts[name]))
    refitters: dict[tuple[str, int], Refitter] = {}
    for left_out in np.unique(fold).tolist():
        rebuilt = rebuild(fold[unit] != left_out) if rebuild and unit is not None else {}
        refitters |= {(name, left_out): compiled(name, rebuilt.get(name, model)) for name, model in unfitted.items()}
    rngs = dict(zip(product(unfitted, np.unique(fold).tolist()), rng.spawn(len(refitters)), strict=True))
    pieces = [(*piece, piece_rng) for piece, piece_rng in rngs.items()]
    found = run_pieces(
        _predict_fold,
        (refitters, lengths, unit, fold),
        pieces,
        executor=executor,
        progress="Comparing" if progressbar else None,
        kept_as="fits",
        on_finish=_announcer(list(rngs), say) if say else None,
    )
    parts = dict(zip(rngs, found, strict=True))
    scored = {}
    methods = [refitter.fitter.method for refitter in refitters.values()]
    for name, given in models.items():
        if isinstance(given, xr.DataTree):
            scored[name] = leave_one_out(_scores_in(given, name))._replace(fitted=_describe(group(given, "posterior")))
            methods.append(method_of(given))
        else:
            scored[name] = _joined([parts[piece] for piece in rngs if piece[0] == name])
    gauge = _by_counts(next(iter(unfitted.values())), unit, fold) if plan.counts else None
    return ranked(scored, gauge).assign_attrs(by=plan.by, seed=plan.seed, is_approximate=int(LAPLACE in methods))


def refitter_of(name: str, model: pm.Model, caller: str, method: Method, start: Start) -> Refitter:
    """Compile one of several models, which takes from `start` the variables that it has."""
    model = choices_alone(model, caller)
    free = {rv.name for rv in model.free_RVs}
    try:
        return Refitter(model, caller, method, {key: value for key, value in (start or {}).items() if key in free})
    except InputError as error:
        raise InputError(f"the model {name!r}: {error}") from None


def _announcer(pieces: list[tuple[str, int]], say: Callable[[str], object]) -> Callable[[int, int], None]:
    """Return a function that names each (model, fold) as it finishes, and says how long the others may take."""
    began = time.perf_counter()
    finished = []

    def announce(number: int, n_left: int) -> None:
        finished.append(number)
        seconds = (time.perf_counter() - began) / len(finished) * n_left
        name, fold = pieces[number]
        rest = f"; {n_left} more may take about {duration(seconds)}" if n_left else ""
        say(f"Fitted {name}{f' without fold {fold + 1}' if fold >= 0 else ''}{rest}")

    return announce


def _joined(by_fold: list[Pointwise]) -> Pointwise:
    return by_fold[0]._replace(
        elpd=np.sum([part.elpd for part in by_fold], axis=0),
        r_hat=max(part.r_hat for part in by_fold),
        n_failures=sum(part.n_failures for part in by_fold),
        n_unsound=sum(part.n_unsound for part in by_fold),
    )


def _by_counts(model: pm.Model, unit: Ints | None, fold: Ints) -> Floats:
    """Return what the table of counts predicts for each unit."""
    observation = only_planner(model, "compare")
    table = Counts(observation)
    if unit is None:
        each = np.arange(len(observation.trajectories))
        return table.scores(np.ones(len(each), bool), each)
    by_fold = {left_out: np.bincount(unit, table.scores(fold[unit] != left_out, unit)) for left_out in np.unique(fold)}
    return np.array([by_fold[left_out][number] for number, left_out in enumerate(fold)])


def _describe(posterior: xr.Dataset) -> str:
    """Give the means of the largest entries of each variable that is a number or a vector."""
    parts = []
    for name, draws in posterior.items():
        if draws.ndim <= 3 and not str(name).endswith("_difference"):
            means = pd.Series(np.ravel(draws.mean(SAMPLE_DIMS)), labels_of(draws))
            leading = means.iloc[np.argsort(-abs(means.to_numpy()), stable=True)[:_MOST_DESCRIBED]]
            parts += [f"{quantity_name(str(name), str(label))} = {mean:.2g}" for label, mean in leading.items()]
            parts += [f"{len(means) - len(leading)} smaller of {name}"] * (len(means) > len(leading))
    return ", ".join(parts)


def _folds(model: pm.Model, by: By, folds: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return each trajectory's unit, and each unit's fold."""
    observation = only_planner(model, "compare")
    if by == "subject" and any(trajectory.subject is None for trajectory in observation.trajectories):
        raise InputError("comparing by held-out subject needs a subject for every trajectory")
    subject = observation.encoded.subject
    unit = np.unique(subject, return_inverse=True)[1] if by == "subject" else np.arange(len(subject))
    if not unit.any():
        raise InputError(f"there is no second {by} to hold out")
    # Dealing a subject's trajectories round the folds leaves some of them in every training set.
    order = np.lexsort(
        [rng.random(unit.max() + 1), *([subject] if by == "trajectory" and len(set(subject)) < len(subject) else [])]
    )
    return unit, np.argsort(order) % as_count(folds, "folds", least=2)


def _predict_fold(
    shared: tuple[dict[tuple[str, int], Refitter], Lengths, Ints | None, Ints],
    piece: tuple[str, int, np.random.Generator],
) -> Pointwise:
    """Fit one model without one fold. The elpd is 0 for the units of other folds."""
    refitters, lengths, unit, fold = shared
    name, left_out, rng = piece
    refitter = refitters[name, left_out]
    included = None if unit is None else fold[unit] != left_out
    refit = refitter.fit(refitter.likelihood(refitter.rows, included), lengths, rng)
    scores = refit.scores
    fitted = _describe(refitter.labelled(refit))
    if unit is None:
        return leave_one_out(scores)._replace(
            n_failures=refit.n_failures, n_unsound=int(refit.is_unsound), fitted=fitted
        )
    by_unit = np.array([np.bincount(unit, by_trajectory) for by_trajectory in np.concatenate(scores)])
    elpd = np.where(fold == left_out, logsumexp(by_unit, axis=0) - np.log(len(by_unit)), 0)
    r_hat = r_hat_of(scores[..., included].sum(axis=-1))
    return Pointwise(elpd, np.full(len(elpd), np.nan), 0, 0, r_hat, refit.n_failures, int(refit.is_unsound), fitted)


def _scores_in(idata: xr.DataTree, name: str) -> Floats:
    found = list(group(idata, "log_likelihood").values())
    if len(found) != 1 or found[0].ndim != 3:
        raise InputError(f"the fit {name!r} needs one log-likelihood by trajectory; run pm.compute_log_likelihood")
    return found[0].transpose(*SAMPLE_DIMS, ...).to_numpy()
