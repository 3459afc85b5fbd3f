"""What a design can recover: simulate it from known parameters or models, and fit it again."""

from collections.abc import Mapping
from concurrent.futures import Executor
from itertools import product

import numpy as np
import pymc as pm
import xarray as xr
from scipy import stats

from bihrl.analysis.comparison.ranking import UNDECIDED, Ranking, Role
from bihrl.analysis.comparison.validation import FOLDS, Split, Validation, refitter_of
from bihrl.analysis.results.marginals import labels_of
from bihrl.inference.fitting.methods import LAPLACE, Lengths, Method, Start
from bihrl.inference.fitting.refits import Refitter
from bihrl.inference.fitting.sampling import as_seed, labelled, require_draws
from bihrl.inference.mcmc.variables import is_binary
from bihrl.inference.results.totals import clusters_of
from bihrl.model.distributions.observations import only_planner
from bihrl.model.distributions.variants import choices_alone
from bihrl.model.io.labels import unknown
from bihrl.model.runtime.limits import MAX_PIECES, as_count
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError

LOG_LIKELIHOOD = "log-likelihood"
_COLUMNS = ("truth", "mean", "q5", "q95", "rank")
_DRAWS, _CHAINS = 300, 2


def recover(
    model: pm.Model | None = None,
    *,
    count: int = 20,
    method: Method = "auto",
    draws: int = _DRAWS,
    tune: int | None = None,
    chains: int = _CHAINS,
    start: Start = None,
    seed: int | None = None,
    executor: Executor | None = None,
    progressbar: bool = False,
) -> xr.Dataset:
    """Draw parameters from the prior, simulate the model's trajectories under them, and fit those; many times over.

    This shows what the design can recover. It is also simulation-based calibration: if the sampler is right, the
    truth's rank among the draws is uniform.

    Parameters
    ----------
    model : pymc.Model, optional
        The default is the current one. Its trajectories lend their starts, tasks, subjects and horizons. Step times
        are left out, with the variables that only they depend on.
    count : int
        How many data sets.
    method, draws, tune, chains, start, seed, executor, progressbar
        As in `fit`.

    Returns
    -------
    xarray.Dataset, dims (fit, quantity)
        ``truth``, the posterior's ``mean``, ``q5`` and ``q95``, and the ``rank`` from 0 to 1, with ties broken at
        random. The coordinates ``var_name`` and ``label`` name each quantity. Beside the free variables, they are the
        size of each set and the log-likelihood, which notice faults that single indicators miss. ``uniform_p``
        (quantity,) is the p-value of a Kolmogorov–Smirnov test of the ranks. ``failures`` (fit,) counts the points that
        were rejected because planning did not converge.
    """
    model = pm.modelcontext(model)
    timed = {rv.name for rv in model.free_RVs}
    model = choices_alone(model, "recover")
    timed -= {rv.name for rv in model.free_RVs}
    start = {name: value for name, value in (start or {}).items() if name not in timed}
    seed = as_seed(seed)
    rng = np.random.default_rng(seed)
    if not model.free_RVs:
        raise InputError("there is nothing to recover: give at least one of theta, omega and beta a prior")
    require_draws(method, "recover")
    refitter = Refitter(model, "recover", method, start)
    lengths = Lengths(draws, tune, chains).checked()
    names = [rv.name for rv in model.free_RVs]
    sets = [rv.name for rv in model.free_RVs if is_binary(rv) and rv.ndim]
    pieces = rng.spawn(as_count(count, "count", least=2, most=MAX_PIECES))
    label = "Recovering" if progressbar else None
    shared = refitter, lengths, names, sets
    fits = run_pieces(_recover_once, shared, pieces, executor=executor, progress=label, kept_as="fits")
    table, failures = map(np.array, zip(*fits, strict=True))

    example = labelled(model, refitter.sampler.values_at(refitter.sampler.draw_prior(rng)), sample_dims=[])
    quantities = [(name, label) for name in names for label in (labels_of(example[name]) if model[name].ndim else [""])]
    variable, labels = zip(*quantities, *((f"size of {name}", "") for name in sets), (LOG_LIKELIHOOD, ""), strict=True)
    result = xr.Dataset(
        {name: (("fit", "quantity"), table[:, at]) for at, name in enumerate(_COLUMNS)},
        {"var_name": ("quantity", list(variable)), "label": ("quantity", list(labels))},
        {"seed": seed, "is_approximate": int(refitter.fitter.method == LAPLACE)},
    )
    uniform_p = stats.kstest(table[:, -1], "uniform", axis=0).pvalue
    return result.assign(uniform_p=("quantity", uniform_p), failures=("fit", failures))


def recover_models(
    models: Mapping[str, pm.Model],
    *,
    truths: Mapping[str, pm.Model] | None = None,
    count: int = 20,
    method: Method = "auto",
    draws: int = _DRAWS,
    tune: int | None = None,
    chains: int = _CHAINS,
    starts: Mapping[str, Start] | None = None,
    seed: int | None = None,
    executor: Executor | None = None,
    progressbar: bool = False,
) -> xr.DataArray:
    """Simulate data from each model's prior, and count which model `compare` then chooses.

    Parameters
    ----------
    models : mapping from a name to a pymc.Model
        As in `compare`.
    truths : mapping from a name to a pymc.Model, optional
        The models to simulate from, if they are others; their parameters may be fixed.
    count : int
        How many data sets from each.
    starts : mapping, optional
        From a model's name to the `start` of its fits.
    method, draws, tune, chains, seed, executor, progressbar
        As in `fit`.

    Returns
    -------
    xarray.DataArray, dims (truth, chosen)
        The confusion matrix, in counts. It has a last column ``"undecided"`` if that ever was the verdict.
    """
    lengths = Lengths(draws, tune, chains).checked()
    seed = as_seed(seed)
    rng = np.random.default_rng(seed)
    starts = starts or {}
    if strays := [name for name in starts if name not in models]:
        raise InputError(f"starts: {unknown('model', strays[0], models)}")
    fitted = {name: refitter_of(name, models[name], "recover_models", method, starts.get(name)) for name in models}
    sources = fitted if truths is None else {name: Refitter(model, "recover_models") for name, model in truths.items()}
    first, *others = [*fitted.values(), *sources.values()]
    if len(fitted) < 2 or not all(np.array_equal(other.rows, first.rows) for other in others):
        raise InputError("recover_models needs at least two models, which all observe the same trajectories")
    count = as_count(count, "count", least=1, most=MAX_PIECES)
    names = [name for name, _ in product(sources, range(count))]
    pieces = list(zip(names, rng.spawn(len(names)), strict=True))
    label = "Recovering models" if progressbar else None
    trajectories = only_planner(next(iter(models.values())), "recover_models").trajectories
    validation = Validation(fitted, Split.of(trajectories, "loo", FOLDS, rng), lengths)
    shared = sources, validation, {name: Role.of(model) for name, model in models.items()}
    chosen = run_pieces(_choose_once, shared, pieces, executor=executor, progress=label, kept_as="choices")
    outcomes = list(zip(names, chosen, strict=True))
    choices = [*fitted, *{UNDECIDED}.intersection(chosen)]
    counts = [[outcomes.count((truth, choice)) for choice in choices] for truth in sources]
    return xr.DataArray(counts, {"truth": list(sources), "chosen": choices}, name="count", attrs={"seed": seed})


def _recover_once(
    shared: tuple[Refitter, Lengths, list[str], list[str]], rng: np.random.Generator
) -> tuple[Floats, int]:
    """Return the table [column, quantity], and the number of failures."""
    refitter, lengths, names, sets = shared
    point, rows = refitter.simulate(rng)
    likelihood = refitter.likelihood(rows)
    refit = refitter.fit(likelihood, lengths, rng)
    chains = refit.chains
    truth = refitter.sampler.values_at(point)
    true_scores = likelihood.by_trajectory(refitter.sampler.graph(point)[1])
    # The truth is row 0.
    values = {name: np.concatenate([truth[name][None], *(chain.values[name] for chain in chains)]) for name in names}
    if refitter.relabeller:  # the truth as one more draw, so that its rank stays uniform
        values = refitter.relabeller(values)
    flat = {name: array.reshape(len(array), -1) for name, array in values.items()}
    totals = np.vstack([true_scores, *refit.scores]).sum(axis=1).round(6)
    true, *drawn = np.column_stack([*flat.values(), *(flat[name].sum(axis=1) for name in sets), totals])
    below = (np.array(drawn) < true).sum(axis=0)
    tied = (np.array(drawn) == true).sum(axis=0)
    rank = (below + rng.random(len(true)) * (tied + 1)) / (len(drawn) + 1)
    table = np.array([true, np.mean(drawn, axis=0), *np.quantile(drawn, [0.05, 0.95], axis=0), rank])
    return table, refit.n_failures


def _choose_once(
    shared: tuple[dict[str, Refitter], Validation, dict[str, Role]], piece: tuple[str, np.random.Generator]
) -> str:
    sources, validation, roles = shared
    truth, rng = piece
    scored = validation._replace(rows=sources[truth].simulate(rng)[1]).run(rng)
    return Ranking(scored, roles, clusters_of(validation.split.subject)).verdict().chosen
