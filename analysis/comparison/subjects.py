"""Which subjects have options, and what share of the population does."""

import math
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy.special import logsumexp

from bihrl.analysis.comparison.extras import Extras, split_by_subject
from bihrl.analysis.comparison.ranking import Ranking
from bihrl.analysis.comparison.rivals import FLAT, Recipe, continuous_weights, minds_of
from bihrl.analysis.comparison.validation import FOLDS, Split, Validation, refitter_of
from bihrl.analysis.diagnostics.convergence import diagnose
from bihrl.inference.fitting.methods import CHAINS, DRAWS, LAPLACE, Lengths, Method, Start
from bihrl.inference.fitting.sampling import as_seed, fit, require_draws
from bihrl.inference.results.draws import SAMPLE_DIMS, group, pooled, scores_at
from bihrl.inference.results.totals import clusters_of, subjects_numbered
from bihrl.model.distributions.kinds import add_kinds
from bihrl.model.distributions.observations import only_planner
from bihrl.model.distributions.variants import choices_alone
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.errors import InputError

SUBJECTS = "subjects"  # the group of a result
CLEAR_EVIDENCE = math.log(3)  # the customary Bayes factor
_SUBJECT, _PLANS, _HAS_ANY = "differing_subject", "planning", "has_any_option"
_SHARE, _KIND = f"{_PLANS}_share", f"{_SUBJECT}_{_PLANS}"  # as `add_kinds` names them
_MOST_SCORED_DRAWS = 1000


def subject_evidence(
    model: pm.Model | None = None,
    *,
    rivals: bool = True,
    method: Method = "auto",
    draws: int = DRAWS,
    tune: int | None = None,
    chains: int = CHAINS,
    start: Start = None,
    seed: int | None = None,
    executor: Executor | None = None,
    progressbar: bool = False,
) -> xr.Dataset:
    """Weigh each subject's evidence for options, and estimate the share of the population that has them.

    It fits a mixture, in which each subject either has the model's options or is flat, and the rate of the first kind
    has a uniform prior. Step times are left out.

    Parameters
    ----------
    model : pymc.Model, optional
        The default is the current one. It observes one `HierarchicalPlanner`, whose trajectories name their subjects.
    rivals : bool
        Whether both kinds get the extras of the strongest flat rival, and any planner of `rivals` that clearly predicts
        best. The evidence is then the options' own.
    method, draws, tune, chains, start, seed, executor, progressbar
        As in `fit`. The mixture has discrete variables, so the method cannot be ``"laplace"``. With `rivals` it has
        dozens of real ones too, and ``"auto"`` is then ``"hmc"``.

    Returns
    -------
    xarray.Dataset, dims (subject, sample)
        ``log_bayes_factor`` says how many nats better a subject's trajectories are predicted with options than
        without, given everyone else's. Beyond about ±7 its size is rough. ``probability`` is that of having some
        option. ``share`` holds draws of the population's share. The attribute ``caveat`` is empty if the chains
        agree on that, and ``rival`` names the flat kind's model.
    """
    model = choices_alone(pm.modelcontext(model), "subject_evidence")
    observation = only_planner(model, "subject_evidence")
    subjects = [trajectory.subject for trajectory in observation.trajectories]
    if None in subjects or len(set(subjects)) < 2:
        raise InputError("evidence by subject needs a subject for every trajectory, and at least two subjects")
    if not observation.problem.option_names:
        raise InputError("the model has no candidate option, so there is no evidence for options to weigh")
    require_draws(method, "subject_evidence")
    if method == LAPLACE:
        raise InputError('whether a subject has options is discrete, so use the method "hmc" or "metropolis"')
    method = "hmc" if method == "auto" and rivals else method
    seed = as_seed(seed)
    mind, recipe, gaps = "", Recipe.adding(), list[str]()
    if rivals:
        minds, gaps = minds_of(model, Extras(model))
        mind = _best_mind(model, minds, Lengths(draws, tune, chains), start, seed, executor)
        recipe = minds[mind]
    mixture = recipe.then(Recipe.adding(_add_two_kinds)).applied_to(model)
    free = {rv.name for rv in mixture.free_RVs}
    start = {name: value for name, value in (start or {}).items() if name in free}  # not those of the step times
    settings: dict[str, Any] = {"method": method, "draws": draws, "tune": tune, "chains": chains, "start": start}
    idata = fit(mixture, **settings, seed=seed, progressbar=progressbar, executor=executor)

    posterior = group(idata, "posterior")
    has_any = posterior[_HAS_ANY]
    share = posterior[_SHARE].isel({_PLANS: 1}) * has_any.mean(_SUBJECT)
    found = {
        "log_bayes_factor": ("subject", _log_bayes_factors(idata, mixture, subjects_numbered(subjects))),
        "probability": ("subject", (posterior[_KIND] * has_any).mean(SAMPLE_DIMS).to_numpy()),
        "share": ("sample", share.to_numpy().ravel()),
    }
    about = {"seed": seed, "caveat": _caveat_on(share, idata), "gaps": "; ".join(gaps)}
    about |= {"rival": f"{FLAT} + {mind}"} if mind else {}
    return xr.Dataset(found, {"subject": posterior[_SUBJECT].to_numpy()}, about)


def _best_mind(
    model: pm.Model, minds: dict[str, Recipe], lengths: Lengths, start: Start, seed: int, executor: Executor | None
) -> str:
    """Cross-validate each, with options of any weight. Under the wrong planner, options would make up for it."""
    if len(minds) == 1:
        return next(iter(minds))
    weights, rng = continuous_weights(model), np.random.default_rng(seed)
    refitters = {
        name: refitter_of(name, weights.then(mind).applied_to(model), "subject_evidence", "auto", start)
        for name, mind in minds.items()
    }
    split = Split.of(only_planner(model, "subject_evidence").trajectories, "loo", FOLDS, rng)
    scored = Validation(refitters, split, lengths.checked()).run(rng, executor)
    ranking = Ranking(scored, {}, clusters_of(split.subject))
    own, best = next(iter(minds)), ranking.in_order(minds)[0]
    return best if ranking.lead(best, own).is_clear else own


def _add_two_kinds(arguments: dict[str, Any]) -> None:
    """Let the options count only for the subjects of the second kind."""
    subject = split_by_subject(arguments)
    kind = add_kinds(["flat", "options"], _PLANS, _SUBJECT)
    omega = pt.as_tensor(arguments["omega"]) * pt.ones((len(subject), 1))
    is_own = np.arange(subject.max() + 1)[:, None] == subject
    pm.Deterministic(_HAS_ANY, pt.any(is_own & pt.any(omega > 0, axis=1), axis=1), dims=_SUBJECT)
    arguments["omega"] = omega * kind[subject, None]


def _log_bayes_factors(idata: xr.DataTree, mixture: pm.Model, subject: Ints) -> Floats:
    """Return log P(a subject's data | options, the others' data) − log P(the same | flat, the others' data).

    A draw stands for the posterior without a subject once it is divided by that subject's likelihood, with the kind
    summed out. So each probability is the posterior mean of a ratio, which is bounded.
    """
    names = [rv.name for rv in mixture.free_RVs]
    n_draws = idata["posterior"].sizes["chain"] * idata["posterior"].sizes["draw"]
    drawn = pooled(idata, mixture, most=min(n_draws, _MOST_SCORED_DRAWS))
    share = np.array([draw[names.index(_SHARE)][1] for draw in drawn])[:, None]
    scorer = only_planner(mixture, "subject_evidence").scorer()

    def log_likelihoods(kind: int) -> Floats:
        for draw in drawn:
            draw[names.index(_KIND)] = np.full(subject.max() + 1, kind)
        return np.array([np.bincount(subject, scores) for scores in scores_at(mixture, scorer, drawn)])

    flat, skilled = log_likelihoods(0), log_likelihoods(1)
    either = np.logaddexp(np.log1p(-share) + flat, np.log(share) + skilled)
    return logsumexp(skilled - either, axis=0) - logsumexp(flat - either, axis=0)


def _caveat_on(share: xr.DataArray, idata: xr.DataTree) -> str:
    """Judge the chains by the share alone. Much else in the mixture is redundant, and need not settle."""
    watched = {"posterior": share.to_dataset(name="share"), "sample_stats": group(idata, "sample_stats")}
    return "; ".join(diagnose(xr.DataTree.from_dict(watched)).problems)
