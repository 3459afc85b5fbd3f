"""What every planner's solver provides: the values V that its choices are judged by, and their adjoint.

From those, `agents/decisions.py` makes the logits β Q(s,c) + log ω_c, where Q(s,c) = R_c(s) + Σ M_c(s,s') V(s').
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from bihrl.model.kernels.packing import pack
from bihrl.model.kernels.tables import (
    OUTCOME,
    Cotangents,
    Dynamics,
    Jobs,
    OptionPolicies,
    Records,
    Solution,
    Solver,
    Tables,
)
from bihrl.model.solvers.departures import Departures
from bihrl.model.solvers.sweeps.backups import sweep_backwards, sweep_forwards
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.failures import NOT_CONVERGED, ConvergenceError, cause_of_failure

type Solve = Callable[[Jobs], Solution]

_NO_POLICIES = OptionPolicies(np.zeros(0, np.int64), np.zeros((0, 0)), np.zeros((0, 0)), np.zeros((0, 0)))
_ONE_LEVEL = np.ones((1, 1))
_CHOICES_PER_PIECE = 1_000_000  # a kernel cannot be interrupted, so work goes in pieces of bounded time and memory


class ValueSolver:
    """Values for *strata*, each of which has one `task` [stratum]. As it stands it plans nothing: V is 0.

    A planner that guesses V overrides `guess` and `pull_back_guess`. One that finds V in another way overrides `solve`
    and `pull_back`. The values of a job must depend on its task and its setting alone. Threads may share a solver.
    """

    def __init__(self, tables: Tables, solver: Solver, task: Ints) -> None:
        self.tables = tables
        self.packed = pack(tables)
        self.solver = solver
        self.task = task
        self.n_states = int((tables.tasks["state_stop"] - tables.tasks["state_start"]).max())
        self.n_values = self.n_states  # the usual width of a solution

    def __init_subclass__(cls) -> None:
        if "guess" in vars(cls) and cls.pull_back_guess is ValueSolver.pull_back_guess:
            raise TypeError(f"{cls.__name__} overrides guess, and so needs a pull_back_guess, or its gradient is 0")

    def guess(self, jobs: Jobs) -> Floats:
        """Return V_0 [job, state]. What it says of a goal or a terminal state is replaced by the true value."""
        return np.zeros((len(jobs.task), self.n_states))

    def pull_back_guess(self, jobs: Jobs, by_guess: Floats, by_settings: Floats) -> None:
        """Add the gradient of Σ `by_guess` · `guess` to `by_settings` [job, parameter]."""

    def depth(self, jobs: Jobs) -> Ints:
        """Return how many choices ahead each job's `guess` lies, from 1. It is backed up one time fewer."""
        return np.ones(len(jobs.task), np.int64)

    def mixture(self, jobs: Jobs) -> Floats:
        """Return the probability [job, level] that a decision goes by each of the first levels of values."""
        return _ONE_LEVEL if len(jobs.task) == 1 else np.ones((len(jobs.task), 1))

    def jobs(self, stratum: Ints, settings: Floats) -> Jobs:
        """Pair each of these strata with a row of the planner's parameters, which must lie in the support."""
        return Jobs(stratum, self.task[stratum], settings, np.empty((len(stratum), 0)))

    def solve(self, jobs: Jobs, *, apart: bool = False) -> Solution:
        """Find each job's values. With `apart`, no job's numbers depend on the others, even by rounding."""
        depth = self.depth(jobs)
        values = np.zeros((len(depth), depth.max(initial=1), self.n_states))
        values[np.arange(len(depth)), depth - 1] = guess = self.guess(jobs)
        sweep_forwards(self.packed, jobs, depth, self.solver.backup, values)
        outcome = np.zeros(len(depth), OUTCOME)
        outcome["converged"] = ~np.isnan(guess).any(axis=1)
        outcome["sweeps"] = depth
        return Solution(values.reshape(len(depth), values.shape[1] * self.n_states), np.empty((len(depth), 0)), outcome)

    def pull_back(self, jobs: Jobs, solution: Solution, cotangents: Cotangents) -> Floats:
        """Carry `cotangents` back through `solve`, and return the whole gradient [job, parameter]; NaN on failure."""
        depth = self.depth(jobs)
        shape = len(depth), solution.values.shape[1] // self.n_states, self.n_states
        sweep_backwards(self.packed, jobs, depth, self.solver.backup, solution.values.reshape(shape), cotangents)
        by_guess = cotangents.values.reshape(shape)[np.arange(len(depth)), depth - 1]
        self.pull_back_guess(jobs, by_guess, cotangents.settings)
        return cotangents.settings

    def own_values(self, jobs: Jobs, solution: Solution) -> Floats:
        """Return what the planner believes each state to be worth, [job, state], at its greatest depth."""
        values = np.stack([solution.values[:, : self.n_states]] * 2, axis=1)
        sweep_forwards(self.packed, jobs, np.full(len(values), 2), self.solver.backup, values)
        return values[:, 0]

    def add_flows(self, jobs: Jobs, solution: Solution, departures: Departures, flows: Floats) -> Bools:
        """Add the `flows` [choice] of those jobs for which the solve gives a short cut, and mark them."""
        return np.zeros(len(jobs.task), bool)

    def zero_cotangents(self, jobs: Jobs, solution: Solution) -> Cotangents:
        """Return room for what `pull_back` takes."""
        arrays = jobs.settings, jobs.arrival, solution.values, self.mixture(jobs)
        return Cotangents._make([*(np.zeros(array.shape) for array in arrays), self.zero_policies()])

    def zero_policies(self) -> OptionPolicies:
        """Return room for the gradient in the learned options' policies. Here there are none."""
        return _NO_POLICIES

    def dynamics_under(self, jobs: Jobs, dynamics: Dynamics) -> Dynamics:
        """Return `dynamics` with what the jobs' learned options do."""
        return dynamics

    def remembering(self, *, apart: bool) -> Solve:
        """Return a `solve` for a chain, which asks for the same plans again while other parameters move."""
        return partial(self.solve, apart=apart)

    def can_be_apart(self, n_jobs: int) -> bool:
        """Say whether this many jobs would gain little from being solved together."""
        return True

    @property
    def can_jump(self) -> bool:
        """Whether the values may be discontinuous in the parameters."""
        return False

    @property
    def has_batches(self) -> bool:
        """Whether any jobs can be solved together, which is what makes thousands of them practical."""
        return False

    def pieces(self, n_jobs: int) -> list[slice]:
        """Cut this many jobs into pieces, in a way that does not depend on who will work on them."""
        if n_jobs <= 1:
            return [slice(0, n_jobs)]
        size = self.piece_size(n_jobs)
        return [slice(first, first + size) for first in range(0, n_jobs, size)]

    def piece_size(self, n_jobs: int) -> int:
        """Return how many of them go in a piece."""
        return max(_CHOICES_PER_PIECE // max(self._most_choices, self.n_values), 1)

    @cached_property
    def _most_choices(self) -> int:
        before = self.tables.pair_start + self.tables.option_start
        return int((before[self.tables.tasks["state_stop"]] - before[self.tables.tasks["state_start"]]).max())


def require_solved(outcome: Records) -> None:
    """Raise `ConvergenceError` unless all these jobs converged."""
    if outcome["has_no_values"].any():
        raise ConvergenceError(cause_of_failure(True))
    if len(failed := outcome[~outcome["converged"]]):
        residual, sweeps = failed[0][["residual", "sweeps"]].item()
        raise ConvergenceError(f"{NOT_CONVERGED} (residual {residual:.3g} after {sweeps} sweeps)")
