"""One data set's log-likelihood, gradient and segmentation: plan each job, and then run the forward–backward passes."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from bihrl.model.agents.design import Design
from bihrl.model.agents.inputs import NO_STEP_LOGP, Inputs
from bihrl.model.kernels.packing import Packed, pack
from bihrl.model.kernels.rows import ABSENT, Rows
from bihrl.model.kernels.tables import Jobs, Solution
from bihrl.model.likelihood.attribution import Attribution, attribute
from bihrl.model.likelihood.observed_cues import ObservedCues
from bihrl.model.likelihood.scores import Data, Given, GivenCotangents, pull_back_scores, score
from bihrl.model.likelihood.sharing import shared_parts
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.solvers.values import Solve, require_solved
from bihrl.model.support.arrays import Bools, Floats, Ints, distinct_rows, starts_of
from bihrl.model.support.errors import InputError

_MOST_KEPT_VALUES = 25_000_000  # jobs × states


class _Batch(NamedTuple):
    """Jobs that have not been built yet: each is a stratum under one row of the settings."""

    stratum: Ints  # [job]
    row: Ints  # [job]
    inputs: Inputs
    bonus: Floats  # as in `ObservedCues`
    solve: Solve
    kept: dict[int, Solution] | None = None  # by the first job of each piece, if they may be needed again


class _Piece(NamedTuple):
    """Some solved jobs, as the kernels take them."""

    data: Packed[Data]
    jobs: Jobs
    solution: Solution
    given: Given


class Scorer:
    """Trajectories with a design's starts. Settings must lie in the support. Threads may share it.

    A score is NaN where planning did not converge, and −inf where the rewards have no values, or for a trajectory
    that its task does not allow.
    """

    def __init__(self, design: Design, rows: Rows) -> None:
        self.design = design
        self.steps = steps = design.read_steps(rows)
        self.cues = ObservedCues(design, steps)
        planner = design.planner
        most_steps = np.zeros(len(design.group), np.int64)
        np.maximum.at(most_steps, design.stratum, steps.n_steps[: len(design.stratum)])
        members = design.member_start, design.trajectory, most_steps
        shared = shared_parts(design, steps, self.cues.entry_start, self.cues.table)
        parts = shared.steps, shared.decisions, shared.beginnings, shared.cues, design.agent.cue_tables.reaches_options
        self._data = pack(Data._make([planner.tables, design.dynamics, *members, *parts, planner.n_states]))
        self._rows = shared.rows
        in_order = np.argsort(steps.first[: len(design.stratum)])
        self.group_of_step = np.repeat(design.group[design.stratum[in_order]], steps.n_steps[in_order])
        self._strata = np.arange(len(design.group))
        self._last_plans: tuple[bytes, dict[int, Solution]] | None = None

    @property
    def groups_are_independent(self) -> bool:
        """Whether each group's scores depend on its own inputs alone."""
        return self.design.groups_are_independent

    def by_trajectory(self, settings: Floats, step_logp: Floats = NO_STEP_LOGP) -> Floats:
        """Score settings [..., group, parameter] as [..., trajectory]."""
        design = self.design
        if settings.ndim == 2:
            scores = np.empty(len(design.stratum))
            scores[design.trajectory] = self._scores(self._whole(Inputs(settings, step_logp)))
            return scores
        *leading, n_groups, n_parameters = settings.shape
        if design.agent.learns:
            each = [self.by_trajectory(table, step_logp) for table in settings.reshape(-1, n_groups, n_parameters)]
            return np.reshape(each, (*leading, len(design.stratum)))
        table = settings.reshape(-1, n_parameters)
        # A chain's draws often repeat, and more often still within one group. Like options sort together.
        first, row = distinct_rows(np.column_stack([table[:, design.agent.columns["omega"]] > 0, table]))
        n_strata = max(len(self._strata), 1)
        keys = (
            row.reshape(math.prod(leading), n_groups).take(design.group, axis=1, mode="clip") * n_strata + self._strata
        )
        jobs, job = np.unique(keys, return_inverse=True)
        batch = self._batch(jobs % n_strata, first[jobs // n_strata], Inputs(table, step_logp), design.planner.solve)
        first_score = starts_of(np.diff(design.member_start)[batch.stratum])
        place_in_stratum = np.argsort(design.trajectory) - design.member_start[design.stratum]
        scores = self._scores(batch)[first_score[job[:, design.stratum]] + place_in_stratum]
        return scores.reshape(*leading, len(design.stratum))

    def of_strata(self, strata: Ints, inputs: Inputs, solve: Solve) -> Floats:
        """Score the members of some strata, end to end, under the plans that `solve` gives."""
        if len(strata) == 1 and len(inputs.settings) == 1:  # the commonest case inside a chain
            jobs = self.design.jobs(strata, inputs.settings)
            return _score(self._piece(jobs, solve(jobs), inputs.settings, self.cues.bonus(inputs), inputs.step_logp))
        row = self.design.group[strata] if len(inputs.settings) > 1 else np.zeros_like(strata)
        return self._scores(self._batch(strata, row, inputs, solve))

    def of_jobs(self, strata: Ints, settings: Floats, step_logp: Floats, solve: Solve) -> Floats:
        """Score the members of any strata, end to end, each under its own row of `settings` [job, parameter].

        For a learner the groups must be independent, and a parameter that they share must be the same in every row.
        """
        if not self.design.agent.learns:
            return self._scores(self._batch(strata, np.arange(len(strata)), Inputs(settings, step_logp), solve))
        # What is learned depends on a row for each group, so take the jobs in rounds that give each group only one.
        group = self.design.group[strata]
        first, kind = distinct_rows(np.column_stack([group, settings]))
        by_group = np.argsort(group[first], stable=True)
        round_of = np.empty(len(first), np.int64)
        round_of[by_group] = np.arange(len(first)) - np.searchsorted(group[first][by_group], group[first][by_group])
        n_members = np.diff(self.design.member_start)[strata]
        scores = np.empty(n_members.sum())
        for number in range(round_of.max(initial=-1) + 1):
            is_now = round_of[kind] == number
            table = np.tile(settings[0], (self.design.group[-1] + 1, 1))
            table[group[is_now]] = settings[is_now]
            scores[is_now.repeat(n_members)] = self.of_strata(strata[is_now], Inputs(table, step_logp), solve)
        return scores

    def total_and_gradient(self, inputs: Inputs, weights: Floats | Bools) -> tuple[float, Inputs]:
        """Return Σ weights · score, and its gradient. That in an ω of 0 is given as 0."""
        batch = self._whole(inputs)
        gradient = Inputs(np.zeros(inputs.settings.shape), np.zeros(inputs.step_logp.shape))
        by_bonus = np.zeros(len(batch.bonus))
        totals, by_job = self._gradients(batch, weights.astype(np.float64), by_bonus, gradient.step_logp, None)
        np.add.at(gradient.settings, batch.row, by_job)
        self.cues.pull_back(inputs, by_bonus, gradient)
        return float(totals.sum()), gradient

    def gradient_by_stratum(self, settings: Floats, executor: Executor | None) -> tuple[Floats, Floats]:
        """Return each stratum's total score, and its gradient [stratum, parameter], for an agent who does not learn."""
        batch = self._whole(Inputs(settings))._replace(kept=None)
        return self._gradients(batch, np.ones(len(self.design.stratum)), batch.bonus, NO_STEP_LOGP, executor)

    def attribute(self, settings: Floats, step_logp: Floats = NO_STEP_LOGP) -> Attribution:
        """Share out every step among the options, under `settings` [group, parameter]."""
        design = self.design
        n_rows = int((self.steps.first + self.steps.n_rows)[: len(design.stratum)].max(initial=0))
        acting = np.zeros((n_rows, design.planner.tables.n_options + 1))
        segments = acting, np.zeros(n_rows), np.full(n_rows, ABSENT), np.zeros(len(design.stratum))
        found = Attribution(*segments, *np.zeros((5, n_rows)))
        self._in_pieces(Scorer._attribute_piece, self._whole(Inputs(settings, step_logp)), found, None)
        return found

    def _batch(
        self, strata: Ints, row: Ints, inputs: Inputs, solve: Solve, kept: dict[int, Solution] | None = None
    ) -> _Batch:
        if inputs.step_logp.size and inputs.step_logp.shape[1] != len(self.group_of_step):  # kernels check no bounds
            raise InputError(
                f"the trajectories have {len(self.group_of_step):,} steps, not {inputs.step_logp.shape[1]:,}"
            )
        return _Batch(strata, row, inputs, self.cues.bonus(inputs), solve, kept)

    def _whole(self, inputs: Inputs) -> _Batch:
        """Return a job for each stratum. A value and its gradient come as two calls, which share the plans."""
        planner = self.design.planner
        row = self.design.group if len(inputs.settings) > 1 else np.zeros(len(self._strata), np.int64)
        return self._batch(self._strata, row, inputs, planner.solve, self._kept_plans(inputs.settings))

    def _kept_plans(self, settings: Floats) -> dict[int, Solution] | None:
        if len(self._strata) * self.design.planner.n_values > _MOST_KEPT_VALUES:
            return None
        key, last = settings.tobytes(), self._last_plans
        if last is None or last[0] != key:
            last = self._last_plans = key, {}
        return last[1]

    def _scores(self, batch: _Batch) -> Floats:
        parts = self._in_pieces(Scorer._score_piece, batch, None, None)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _gradients(
        self, batch: _Batch, weights: Floats, by_bonus: Floats, by_step_logp: Floats, executor: Executor | None
    ) -> tuple[Floats, Floats]:
        more = weights[self.design.trajectory], by_bonus, by_step_logp
        totals, gradients = zip(*self._in_pieces(Scorer._pull_back_piece, batch, more, executor), strict=True)
        return np.concatenate(totals), np.concatenate(gradients)

    def _in_pieces[Result](
        self, use: Callable[["Scorer", _Piece, Any], Result], batch: _Batch, more: Any, executor: Executor | None
    ) -> list[Result]:
        """Plan the jobs piece by piece, and `use` each piece."""
        pieces = self.design.planner.pieces(len(batch.stratum))
        shared = self, use, batch, more
        if len(pieces) == 1 and executor is None:
            return [Scorer._plan_and_use(shared, pieces[0])]
        return run_pieces(Scorer._plan_and_use, shared, pieces, executor=executor, resident=self.design.problem)

    @staticmethod
    def _plan_and_use[Result](
        shared: tuple["Scorer", Callable[["Scorer", _Piece, Any], Result], _Batch, Any], piece: slice
    ) -> Result:
        self, use, batch, more = shared
        rows = batch.inputs.settings.take(batch.row[piece], axis=0)
        jobs = self.design.jobs(batch.stratum[piece], rows)
        kept = {} if batch.kept is None else batch.kept
        if piece.start not in kept:
            kept[piece.start] = batch.solve(jobs)
        return use(self, self._piece(jobs, kept[piece.start], rows, batch.bonus, batch.inputs.step_logp), more)

    def _piece(self, jobs: Jobs, solution: Solution, rows: Floats, bonus: Floats, step_logp: Floats) -> _Piece:
        planner = self.design.planner
        dynamics = planner.dynamics_under(jobs, self.design.dynamics)
        data = self._data if dynamics is self.design.dynamics else pack(self._data.content._replace(dynamics=dynamics))
        return _Piece(data, jobs, solution, Given(solution.values, planner.mixture(jobs), rows, bonus, step_logp))

    def _score_piece(self, piece: _Piece, _: None) -> Floats:
        return _score(piece)

    def _pull_back_piece(self, piece: _Piece, more: tuple[Floats, Floats, Floats]) -> tuple[Floats, Floats]:
        (data, jobs, solution, given), (weights, by_bonus, by_step_logp) = piece, more
        if not solution.outcome["converged"].all():
            totals = np.select([solution.outcome["converged"], solution.outcome["has_no_values"]], [0, -np.inf], np.nan)
            return totals, np.full(given.settings.shape, np.nan if np.isnan(totals).any() else 0.0)
        cotangents = self.design.planner.zero_cotangents(jobs, solution)
        by_given = GivenCotangents(np.zeros(given.settings.shape), by_bonus, by_step_logp)
        totals = pull_back_scores(data, jobs, given, weights, cotangents, by_given)
        by_given.settings[:, : self.design.agent.n_planned] = self.design.planner.pull_back(jobs, solution, cotangents)
        return totals, by_given.settings

    def _attribute_piece(self, piece: _Piece, found: Attribution) -> None:
        data, jobs, solution, given = piece
        require_solved(solution.outcome)
        scratch = GivenCotangents(np.zeros(given.settings.shape), np.zeros(0), NO_STEP_LOGP)
        attribute(data, jobs, given, self.design.planner.zero_cotangents(jobs, solution), scratch, self._rows, found)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_plans": None}


def _score(piece: _Piece) -> Floats:
    return score(piece.data, piece.jobs, piece.solution.outcome, piece.given)
