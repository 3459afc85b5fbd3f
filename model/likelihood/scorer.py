"""One data set's log-likelihood, gradient and segmentation: plan each job, and then run the forward–backward passes."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from bihrl.model.agents.design import Design
from bihrl.model.agents.inputs import NO_STEP_LOGP, Inputs, require_steps
from bihrl.model.agents.steps import Steps
from bihrl.model.kernels.packing import Packed, pack
from bihrl.model.kernels.rows import ABSENT, ACTION, TRAJECTORY, Rows
from bihrl.model.kernels.tables import Cotangents, Jobs, Solution
from bihrl.model.likelihood.scores import Attribution, Data, attribute, pull_back_scores, score
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.solvers.planner import require_solved
from bihrl.model.support.arrays import Bools, Floats, Ints, distinct_rows, starts_of
from bihrl.model.support.parameters import BETA

type Solve = Callable[[Jobs], Solution]

_MOST_KEPT_VALUES = 25_000_000  # jobs × states


class _Batch(NamedTuple):
    """Jobs that have not been built yet: each is a stratum under one row of `settings`."""

    stratum: Ints  # [job]
    row: Ints  # [job]
    settings: Floats  # [row, parameter]
    step_logp: Floats  # as in `Inputs`
    solve: Solve
    kept: dict[int, Solution] | None = None  # by the first job of each piece, if they may be needed again


class Scorer:
    """Trajectories with a design's starts. Settings must lie in the support. Threads may share it.

    A score is NaN where planning did not converge, and −inf where the rewards have no values, or for a trajectory
    that its task does not allow.
    """

    def __init__(self, design: Design, rows: Rows) -> None:
        self.design = design
        steps = design.read_steps(rows)
        same_as = _first_alike(design, steps, rows)
        self._data = pack(
            Data(design.planner.tables, design.dynamics, steps, design.member_start, design.trajectory, same_as)
        )
        in_order = np.argsort(steps.first)
        self.group_of_step = np.repeat(design.group[design.stratum[in_order]], steps.n_steps[in_order])
        self._strata = np.arange(len(design.group))
        self._last: _Batch | None = None

    def by_trajectory(self, settings: Floats, step_logp: Floats = NO_STEP_LOGP) -> Floats:
        """Score settings [..., group, parameter] as [..., trajectory]."""
        design = self.design
        if settings.ndim == 2:
            scores = np.empty(len(design.stratum))
            scores[design.trajectory] = self._scores(self._whole(settings, step_logp))
            return scores
        *leading, n_groups, n_parameters = settings.shape
        table = settings.reshape(-1, n_parameters)
        # A chain's draws often repeat, and more often still within one group. Like options sort together.
        has_option = table[:, BETA - design.planner.tables.n_options : BETA] > 0
        first, row = distinct_rows(np.column_stack([has_option, table]))
        n_strata = max(len(self._strata), 1)
        keys = (
            row.reshape(math.prod(leading), n_groups).take(design.group, axis=1, mode="clip") * n_strata + self._strata
        )
        jobs, job = np.unique(keys, return_inverse=True)
        batch = _Batch(jobs % n_strata, first[jobs // n_strata], table, step_logp, design.planner.solve)
        first_score = starts_of(np.diff(design.member_start)[batch.stratum])
        place_in_stratum = np.argsort(design.trajectory) - design.member_start[design.stratum]
        scores = self._scores(batch)[first_score[job[:, design.stratum]] + place_in_stratum]
        return scores.reshape(*leading, len(design.stratum))

    def of_strata(self, strata: Ints, inputs: Inputs, solve: Solve) -> Floats:
        """Score the members of some strata, end to end, under the plans that `solve` gives."""
        if len(strata) == 1 and len(inputs.settings) == 1:  # the commonest case inside a chain
            jobs = self.design.planner.jobs(strata, inputs.settings)
            return score(self._data_under(jobs), jobs, solve(jobs), inputs.step_logp)
        row = self.design.group[strata] if len(inputs.settings) > 1 else np.zeros_like(strata)
        return self._scores(_Batch(strata, row, *inputs, solve))

    def total_and_gradient(self, inputs: Inputs, weights: Floats | Bools) -> tuple[float, Inputs]:
        """Return Σ weights · score, and its slopes. That in an ω of 0 is given as 0."""
        batch = self._whole(*inputs)
        slopes = Inputs(np.zeros(inputs.settings.shape), np.zeros(inputs.step_logp.shape))
        totals, by_job = self._slopes(batch, weights.astype(np.float64), slopes.step_logp, None)
        np.add.at(slopes.settings, batch.row, by_job)
        return float(totals.sum()), slopes

    def gradient_by_stratum(self, settings: Floats, executor: Executor | None) -> tuple[Floats, Floats]:
        """Return each stratum's total score, and its slope [stratum, parameter]."""
        batch = self._whole(settings, NO_STEP_LOGP)._replace(kept=None)
        return self._slopes(batch, np.ones(len(self.design.stratum)), NO_STEP_LOGP, executor)

    def attribute(self, settings: Floats, step_logp: Floats = NO_STEP_LOGP) -> Attribution:
        """Share out every step among the options, under `settings` [group, parameter]."""
        n_rows = len(self._data.content.steps.recalled)
        acting = np.zeros((n_rows, self.design.planner.tables.n_options + 1))
        found = Attribution(acting, np.zeros(n_rows), np.full(n_rows, ABSENT), np.zeros(len(self.design.stratum)))
        self._in_pieces(Scorer._attribute_jobs, self._whole(settings, step_logp), (step_logp, found), None)
        return found

    def _whole(self, settings: Floats, step_logp: Floats) -> _Batch:
        """Return a job for each stratum. A value and its gradient come as two calls, which share the plans."""
        batch = self._last
        if batch is None or batch.settings.tobytes() != settings.tobytes():
            row = self.design.group if len(settings) > 1 else np.zeros(len(self._strata), np.int64)
            is_small = len(self._strata) * self.design.planner.n_values <= _MOST_KEPT_VALUES
            kept: dict[int, Solution] | None = {} if is_small else None
            batch = _Batch(self._strata, row, settings.copy(), NO_STEP_LOGP, self.design.planner.solve, kept)
            self._last = batch
        if not step_logp.size:
            return batch
        require_steps(step_logp.shape, len(self.group_of_step))  # kernels do not check bounds
        return batch._replace(step_logp=step_logp)

    def _scores(self, batch: _Batch) -> Floats:
        parts = self._in_pieces(Scorer._score_jobs, batch, batch.step_logp, None)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _slopes(
        self, batch: _Batch, weights: Floats, by_step_logp: Floats, executor: Executor | None
    ) -> tuple[Floats, Floats]:
        by_member = weights[self.design.trajectory]
        if not batch.step_logp.size:
            by_member = np.bincount(self._data.content.same_as, by_member, len(weights)).astype(float)
        more = batch.step_logp, by_member, by_step_logp
        totals, slopes = zip(*self._in_pieces(Scorer._slopes_of_jobs, batch, more, executor), strict=True)
        return np.concatenate(totals), np.concatenate(slopes)

    def _in_pieces[Result](
        self,
        use: Callable[["Scorer", Jobs, Solution, Any], Result],
        batch: _Batch,
        more: Any,
        executor: Executor | None,
    ) -> list[Result]:
        """Plan the jobs piece by piece, and `use` each piece's solution."""
        pieces = self.design.planner.pieces(len(batch.stratum))
        shared = self, use, batch, more
        if len(pieces) == 1 and executor is None:
            return [_plan_and_use(shared, pieces[0])]
        return run_pieces(_plan_and_use, shared, pieces, executor=executor, resident=self.design.problem)

    def _data_under(self, jobs: Jobs) -> Packed[Data]:
        dynamics = self.design.planner.dynamics_under(jobs, self.design.dynamics)
        return self._data if dynamics is self.design.dynamics else pack(self._data.content._replace(dynamics=dynamics))

    def _score_jobs(self, jobs: Jobs, solution: Solution, step_logp: Floats) -> Floats:
        return score(self._data_under(jobs), jobs, solution, step_logp)

    def _slopes_of_jobs(self, jobs: Jobs, solution: Solution, more: tuple[Floats, ...]) -> tuple[Floats, Floats]:
        step_logp, weights, by_step_logp = more
        if not solution.outcome["converged"].all():
            totals = np.select([solution.outcome["converged"], solution.outcome["has_no_values"]], [0, -np.inf], np.nan)
            return totals, np.full(jobs.settings.shape, np.nan if np.isnan(totals).any() else 0.0)
        planner = self.design.planner
        cotangents = Cotangents(
            np.zeros(jobs.settings.shape), np.zeros(jobs.arrival.shape), np.zeros(solution.values.shape)
        )
        by_conduct = planner.zero_conduct()
        data = self._data_under(jobs)
        totals = pull_back_scores(data, jobs, solution, step_logp, weights, cotangents, by_step_logp, by_conduct)
        return totals, planner.pull_back(jobs, solution, cotangents, by_conduct)

    def _attribute_jobs(self, jobs: Jobs, solution: Solution, more: tuple[Floats, Attribution]) -> None:
        require_solved(solution.outcome)
        attribute(self._data_under(jobs), jobs, solution, *more)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}


def _plan_and_use[Result](
    shared: tuple[Scorer, Callable[[Scorer, Jobs, Solution, Any], Result], _Batch, Any], piece: slice
) -> Result:
    scorer, use, batch, more = shared
    planner = scorer.design.planner
    jobs = planner.jobs(batch.stratum[piece], batch.settings.take(batch.row[piece], axis=0))
    if batch.kept is None:
        return use(scorer, jobs, batch.solve(jobs), more)
    if piece.start not in batch.kept:
        batch.kept[piece.start] = batch.solve(jobs)
    return use(scorer, jobs, batch.kept[piece.start], more)


def _first_alike(design: Design, steps: Steps, rows: Rows) -> Ints:
    """Return, for each member, the first of its stratum that took the same steps with the same things in mind."""
    n_rows = np.bincount(rows[:, TRAJECTORY].clip(ABSENT) + 1, minlength=len(steps.first) + 1)[1:]
    seen = np.column_stack([steps.state[:-1], rows[:, ACTION], steps.recalled])
    first_with = dict[tuple[int, bool, bytes], int]()
    alike = []
    for member, trajectory in enumerate(design.trajectory.tolist()):
        first = steps.first[trajectory]
        taken = seen[first : first + n_rows[trajectory]].tobytes()
        alike.append(first_with.setdefault((design.stratum[trajectory], steps.is_possible[trajectory], taken), member))
    return np.array(alike, np.int64)
