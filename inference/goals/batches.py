"""The log-likelihood of trajectories to many goals, and its gradient, in batches that each have one goal."""

import math
from concurrent.futures import Executor

import numpy as np

from bihrl.model.agents.compiled import CompiledAgent
from bihrl.model.agents.design import Design
from bihrl.model.agents.problem import Problem
from bihrl.model.kernels.rows import Rows, Starts
from bihrl.model.kernels.tables import Solver
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.support.arrays import Floats, Ints, starts_of
from bihrl.model.support.failures import ConvergenceError, cause_of_failure


def batches_of(task: Ints, most: int | None = None) -> list[Ints]:
    """Give each task a batch of its trajectories, or as many batches as keep each to `most`."""
    by_task = np.split(np.argsort(task, stable=True), starts_of(np.unique(task, return_counts=True)[1])[1:-1])
    return [part for whole in by_task for part in np.array_split(whole, math.ceil(len(whole) / (most or len(whole))))]


def settings_at(at: Floats) -> Floats:
    """Complete θ, ω and β as the settings [1, parameter] of an agent who never lapses."""
    return np.array([[*at, 0.0]])


class BatchLikelihood:
    """A function from θ, ω and β to each batch's log-likelihood and gradient. Each batch is a job."""

    def __init__(self, problem: Problem, solver: Solver, starts: Starts, rows: Rows, most: int | None = None) -> None:
        group = np.zeros(len(starts.task), np.int64)
        for number, batch in enumerate(batches_of(starts.task, most)):
            group[batch] = number
        self._scorer = Scorer(Design(CompiledAgent(problem, solver), starts, group), rows)

    @property
    def is_quick(self) -> bool:
        """Whether the planner can take many goals at a time."""
        return self._scorer.design.planner.has_batches

    def __call__(self, at: Floats, executor: Executor | None) -> tuple[Floats, Floats]:
        """Return the log-likelihood [batch], and its gradient [batch, parameter]."""
        scores, gradients = self._scorer.gradient_by_stratum(settings_at(at), executor)
        if not np.isfinite(scores).all():
            design = self._scorer.design
            task = design.starts.task[np.argmin(np.isfinite(scores)[design.stratum])]
            cause = cause_of_failure(np.isneginf(scores).any())
            raise ConvergenceError(f"for the goal {design.problem.mdps[task].goal!r}, {cause}")
        if np.isnan(gradients).any():
            raise ConvergenceError("the adjoint solve of the gradient did not converge; raise max_sweeps")
        return scores, gradients[:, : len(at)]
