"""Cross-validation of compiled models, with the extra work that their estimates need to be trusted."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Literal, NamedTuple

import numpy as np
import pymc as pm
from scipy.special import logsumexp

from bihrl.analysis.comparison.modes import Search, draws_around, modes_of
from bihrl.analysis.comparison.pointwise import MAX_R_HAT_OF_TOTAL, Pointwise, joined, leave_one_out, r_hat_of
from bihrl.inference.fitting.methods import MODE, Lengths, Method, Start
from bihrl.inference.fitting.refits import Refitter
from bihrl.inference.mcmc.chain_log import Chain, stacked
from bihrl.inference.mcmc.variables import is_real
from bihrl.inference.objective.optimiser import Mode
from bihrl.inference.results.totals import subjects_numbered
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.distributions.variants import choices_alone
from bihrl.model.kernels.rows import Rows
from bihrl.model.runtime.limits import as_count
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.runtime.store import stage
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.support.wording import duration

type By = Literal["loo", "trajectory", "subject"]
type Say = Callable[[str], object] | None

FOLDS = 5
NO_FOLD = -1  # is left out
_LONGER = 4  # times the draws and the tuning, for chains that disagree
_KEPT_DRAWS = 200
_MOST_SPARED = 1.0  # nats


class Split(NamedTuple):
    """What is left out in turn."""

    by: By
    unit: Ints  # [trajectory]
    fold: Ints  # [unit]
    subject: Ints  # [unit]; all 0 unless every trajectory names one

    @classmethod
    def of(cls, trajectories: Sequence[Trajectory], by: By, folds: int, rng: np.random.Generator) -> "Split":
        """Deal the units into folds. A subject's trajectories go round them, so some are in every training set."""
        subject = subjects_numbered([trajectory.subject for trajectory in trajectories])
        if by == "subject" and any(trajectory.subject is None for trajectory in trajectories):
            raise InputError("comparing by held-out subject needs a subject for every trajectory")
        unit = subject if by == "subject" else np.arange(len(subject))
        if not unit.any():
            raise InputError(f"there is no second {'subject' if by == 'subject' else 'trajectory'} to hold out")
        owner = np.unique(subject) if by == "subject" else subject
        order = np.lexsort([rng.random(len(owner)), owner * (by != "subject")])
        return cls(by, unit, np.argsort(order) % as_count(folds, "folds", least=2), owner)

    @property
    def folds(self) -> list[int]:
        """Those that have a unit."""
        return np.unique(self.fold).tolist()

    def without(self, fold: int) -> Bools:
        """Mark the trajectories of the other folds."""
        return self.fold[self.unit] != fold

    def elpd(self, fold: int, scores: Floats) -> Floats:
        """Average the likelihood [draw, trajectory] of each of a fold's units. The other units get 0."""
        by_unit = np.array([np.bincount(self.unit, by_trajectory) for by_trajectory in scores])
        with np.errstate(invalid="ignore"):
            return np.where(self.fold == fold, logsumexp(by_unit, axis=0) - np.log(len(by_unit)), 0)


def refitter_of(name: str, model: pm.Model, caller: str, method: Method, start: Start) -> Refitter:
    """Compile one of several models, which takes from `start` the variables that it has.

    Under ``"auto"``, one whose variables are all real is fitted by its mode.
    """
    model = choices_alone(model, caller)
    free = {rv.name for rv in model.free_RVs}
    method = "mode" if method == "auto" and all(map(is_real, model.free_RVs)) else method
    try:
        return Refitter(model, caller, method, {key: value for key, value in (start or {}).items() if key in free})
    except InputError as error:
        raise InputError(f"the model {name!r}: {error}") from None


class Validation(NamedTuple):
    """Models, and how to score them. It can be sent to other machines."""

    refitters: Mapping[str, Refitter]
    split: Split
    lengths: Lengths
    rows: Rows | None = None  # in place of those that the models observe
    retrained: Mapping[tuple[str, int], Refitter] = {}  # by fold, the models that depend on the training set
    needs_whole: bool = False  # whether every model must also be fitted to all the data

    def run(
        self, rng: np.random.Generator, executor: Executor | None = None, progress: str | None = None, say: Say = None
    ) -> dict[str, Pointwise]:
        """Score each model: by PSIS-LOO where that is asked for and can be trusted, and otherwise by folds."""
        modal = [name for name, refitter in self.refitters.items() if refitter.fitter.method == MODE]
        sampled = [name for name in self.refitters if name not in modal]
        (mode_rng,) = rng.spawn(1)
        modes = stage("modes", lambda: modes_of({name: self.search(name) for name in modal}, mode_rng))

        def fitted(pieces: list[tuple[str, int]]) -> dict[tuple[str, int], Pointwise]:
            found = run_pieces(
                _predict_fold,
                (self, modes),
                [(*piece, own) for piece, own in zip(pieces, rng.spawn(len(pieces)), strict=True)],
                executor=executor,
                progress=progress,
                kept_as="fits",
                on_finish=_announcer(pieces, say) if say else None,
            )
            return dict(zip(pieces, found, strict=True))

        is_loo = self.split.by == "loo"
        whole = fitted([(name, NO_FOLD) for name in sampled if is_loo or self.needs_whole])
        scored = {name: loo for (name, _), loo in whole.items() if is_loo and not loo.n_unreliable}
        if len(scored) < len(self.refitters):
            # A fit to k − 1 of k folds loses about p / 2(k − 1) nats, which only some models would then be spared.
            most = 2 * (len(self.split.folds) - 1) * _MOST_SPARED
            scored = {name: loo for name, loo in scored.items() if loo.n_parameters <= most}
        folded = [name for name in self.refitters if name not in scored]
        parts = fitted([(name, fold) for name in folded for fold in self.split.folds])
        for name in folded:
            found = joined([parts[name, fold] for fold in self.split.folds])
            if name in modes:
                found = self._with_whole_mode(name, found, modes[name])
            elif loo := whole.get((name, NO_FOLD)):
                cause = f"PSIS was unreliable for {loo.n_unreliable}" if loo.n_unreliable else "other models are"
                notes = (f"by folds, as {cause}",) if is_loo else ()
                found = found._replace(draws=loo.draws, notes=notes)
            scored[name] = found
        return {name: scored[name] for name in self.refitters}

    def refitter(self, name: str, fold: int) -> Refitter:
        """Return a model as it is without a fold."""
        return self.retrained.get((name, fold), self.refitters[name])

    def search(self, name: str, fold: int = NO_FOLD) -> Search:
        """Return the search for a model's mode without a fold."""
        refitter = self.refitter(name, fold)
        return Search(refitter, refitter.likelihood(self.rows_of(refitter), self.split.without(fold)))

    def rows_of(self, refitter: Refitter) -> Rows:
        """Return the data, in the numbers of a model's own world."""
        return refitter.rows if self.rows is None else self.rows

    def at_mode(self, search: Search, mode: Mode, fold: int, rng: np.random.Generator) -> Pointwise:
        """Predict a fold from a mode. A new subject's own variables have only a prior, so those need draws."""
        if self.split.by == "subject":
            mode = search.remeasured(mode)
            scores = np.array([search.scores_at(position) for position in draws_around(mode, _KEPT_DRAWS, rng)])
            scores[np.isnan(scores)] = -np.inf  # as in a chain, such a point has no weight
        else:
            scores = search.scores_at(mode.position)[None]
        return Pointwise(self.split.elpd(fold, scores), n_unfound=int(not mode.converged), modes=(mode,))

    def _with_whole_mode(self, name: str, found: Pointwise, mode: Mode) -> Pointwise:
        search = self.search(name)
        draws = stacked([search.sampler.values_at(search.point_at(mode.position))])
        notes = ("the population's spreads were held at their priors' centres",) if search.spreads else ()
        return found._replace(draws=draws, notes=notes, modes=(*found.modes, mode))


def _predict_fold(
    shared: tuple[Validation, Mapping[str, Mode]], piece: tuple[str, int, np.random.Generator]
) -> Pointwise:
    """Fit one model without one fold, or to all the data for PSIS-LOO."""
    validation, modes = shared
    name, fold, rng = piece
    if name not in modes:
        found = _by_draws(validation, name, fold, validation.lengths, rng)
        if found.r_hat <= MAX_R_HAT_OF_TOTAL:
            return found
        draws, tune = validation.refitter(name, fold).fitter.draws_and_tune(validation.lengths)
        longer = validation.lengths._replace(draws=_LONGER * draws, tune=_LONGER * tune)
        return _by_draws(validation, name, fold, longer, rng)
    search = validation.search(name, fold)
    if validation.refitter(name, fold) is validation.refitters[name]:
        mode = search.from_near(modes[name])
    else:
        mode = search.from_afar([validation.search(name).point_at(modes[name].position)], rng)
    return validation.at_mode(search, mode, fold, rng)


def _by_draws(validation: Validation, name: str, fold: int, lengths: Lengths, rng: np.random.Generator) -> Pointwise:
    refitter, included = validation.refitter(name, fold), validation.split.without(fold)
    refit = refitter.fit(refitter.likelihood(validation.rows_of(refitter), included), lengths, rng)
    scores = refit.scores
    if fold == NO_FOLD:
        found = leave_one_out(scores)
        if refit.is_unsound:  # then the draws are not the posterior's, which PSIS needs and folds do not
            found = found._replace(n_unreliable=len(included))
    else:
        elpd = validation.split.elpd(fold, np.concatenate(scores))
        found = Pointwise(elpd, r_hat=r_hat_of(scores[..., included].sum(axis=-1)))
    if refit.approximation:  # whose draws are independent
        found = found._replace(r_hat=1.0, n_unfound=int(not refit.approximation.mode.converged))
    every = max(scores[..., 0].size // _KEPT_DRAWS, 1)
    draws = {variable: values[::every] for variable, values in Chain.joined(refit.chains).values.items()}
    draws = refitter.relabeller(draws) if refitter.relabeller else draws
    return found._replace(n_failures=refit.n_failures, draws=draws)


def _announcer(pieces: list[tuple[str, int]], say: Callable[[str], object]) -> Callable[[int, int], None]:
    """Return a function that names each model as its last fit finishes, and says how long the others may take."""
    began = time.perf_counter()
    finished: list[str] = []
    names = [name for name, _ in pieces]

    def announce(number: int, n_left: int) -> None:
        name, fold = pieces[number]
        finished.append(name)
        if finished.count(name) == names.count(name):
            seconds = (time.perf_counter() - began) / len(finished) * n_left
            rest = f"; the rest may take about {duration(seconds)}" if n_left else ""
            say(f"Fitted {name}{'' if fold == NO_FOLD else ' on each fold'}{rest}")

    return announce
