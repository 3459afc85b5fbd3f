"""Soft value iteration for any jobs, and its adjoint. This is the only file that chooses among the back ends.

Each takes what those before it have left:

1. one sparse factorisation for all goals, where the problem is linear;
2. sweeps with a job in each lane, where there are enough jobs in a deterministic world;
3. sweeps with a state in each lane, which take any job;
4. Newton's method, where the agent is so patient that those sweeps are slow.

Learned options come as further states; see `intra_option.py`.
"""

import math
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.packing import pack
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.simd.codegen import BYTES
from bihrl.model.kernels.tables import (
    BOLTZMANN,
    JOB_LANES,
    LINEAR,
    LOGSUMEXP,
    MAX,
    NEWTON,
    OUTCOME,
    Cotangents,
    Jobs,
    Solution,
    Solver,
    Tables,
)
from bihrl.model.solvers.batches import LEAST_BATCH, Batcher, precisions_for
from bihrl.model.solvers.choices import all_q
from bihrl.model.solvers.departures import Departures
from bihrl.model.solvers.job_lanes.adjoint import adjoint_in_job_lanes
from bihrl.model.solvers.job_lanes.solve import solve_in_job_lanes
from bihrl.model.solvers.linear.systems import LinearSolver, linear_tasks
from bihrl.model.solvers.memory import PlanMemory
from bihrl.model.solvers.regions import Regions, elimination_order
from bihrl.model.solvers.state_lanes.adjoint import adjoint_in_state_lanes
from bihrl.model.solvers.state_lanes.choice_table import Workspace, empty_workspace
from bihrl.model.solvers.state_lanes.solve import solve_in_state_lanes
from bihrl.model.solvers.values import Solve, ValueSolver, require_solved
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.worlds.mdp import MDP

TOLERANCE = 1e-8
MAX_SWEEPS = 100_000

_PATIENT = 0.995  # the discount beyond which sweeps may be too slow
_SWEEPS_BEFORE_NEWTON = 500  # and one for each state, as factorising gets dearer with size
_NO_ORDER = np.zeros(0, np.int64)

_MOST_JOBS = 256  # in a piece
_LEAST_VALUES = 10_000  # jobs × states; a smaller piece spends much of its time in Python
_VALUES_PER_PIECE = 1_000_000
_FEW_VALUES = 1000  # jobs × states, for which sorting into batches costs as much as it saves
_LEAST_PLANS_KEPT = 4  # for each job, or they would be forgotten before they are asked for again
_LEAST_PIECES = 4  # of work that is worth sharing among processors


class _ByThread(threading.local):
    """Working space, which a copy starts without."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _ByThread, ()


class FixedPointSolver(ValueSolver):
    """The full planner's values, V = B(V), in the states that each stratum's trajectories can reach.

    Parameters
    ----------
    tables : Tables
    mdps : sequence of MDP
        By task, with their goals, and unfolded if they have turns.
    solver : Solver
    task : array, shape (stratum,)
    starts : sequence of arrays of states
        By stratum.
    goal_features : sequence of arrays, shape (goal, state)
        Their θ follow those of the worlds' features.
    group : array, shape (stratum,), optional
        Strata of one group stand or fall together: if one has no values under a setting, the others may go unsolved.
    each_alone : bool
        Whether a job must get the very same numbers whichever jobs come with it, and not only to the tolerance.
    """

    def __init__(
        self,
        tables: Tables,
        mdps: Sequence[MDP],
        solver: Solver,
        task: Ints,
        starts: Sequence[Ints],
        goal_features: Sequence[NDArray[Any]] = (),
        *,
        group: Ints | None = None,
        each_alone: bool = False,
    ) -> None:
        super().__init__(tables, solver, task)
        self._mdps = mdps
        self._starts = starts
        self._goal_features = goal_features
        self._each_alone = each_alone
        self._by_thread = _ByThread()
        self._regions = Regions(mdps, task, starts, self.n_states)
        self._orders: dict[int, Ints] = {}

        self._hurried = solver._replace(max_sweeps=min(solver.max_sweeps, _SWEEPS_BEFORE_NEWTON + self.n_states))
        self._has_free_discount = len(tables.series.start) > 0
        is_patient = self._has_free_discount or tables.tasks["discount"].max() > _PATIENT
        self._has_newton = bool(self._hurried != solver and is_patient)
        self._linear: LinearSolver | None = None
        if solver.backup == LOGSUMEXP and not goal_features and tables.tasks["discount"].max() == 1:
            self._is_linear = linear_tasks(tables)
            if self._is_linear.any():
                group = np.arange(len(task)) if group is None else group
                self._linear = LinearSolver(self.packed, mdps, task, starts, group, self._regions, self._order_of)

    def jobs(self, stratum: Ints, settings: Floats) -> Jobs:
        """Give the jobs what their goal features add, too."""
        if not self._goal_features:
            return super().jobs(stratum, settings)
        task = self.task[stratum]
        arrival = np.zeros((len(stratum), self.n_states))
        for column, feature in enumerate(self._goal_features, start=self.tables.n_features):
            arrival += settings[:, [column]] * feature[self.tables.tasks["goal"][task]]
        return Jobs(stratum, task, settings, arrival)

    def solve(self, jobs: Jobs, *, apart: bool = False) -> Solution:
        """Find each job's fixed point. If they `can_be_apart`, that makes their numbers independent of each other."""
        n_jobs = len(jobs.stratum)
        solution = Solution(
            np.zeros((n_jobs, self.n_states)), np.zeros((n_jobs, self.n_states)), np.zeros(n_jobs, OUTCOME)
        )
        left = np.arange(n_jobs)
        if self._linear:
            self._linear.solve(jobs, left[self._is_linear[jobs.task]], self.solver.tolerance, solution)
            left = left[_is_unsettled(solution)]
        if self._each_alone or (len(left) >= LEAST_BATCH and not apart and not self._has_free_discount):
            self._solve_in_job_lanes(jobs, solution)
            left = np.flatnonzero(_is_unsettled(solution))
            solution.values[left] = 0
        if self._has_newton:
            self._solve_in_state_lanes(
                jobs, left[~self._is_endless[jobs.task[left]]], _NO_ORDER, self._hurried, solution
            )
            for chosen, order in self._by_world(jobs, np.flatnonzero(_is_unsettled(solution))):
                self._solve_in_state_lanes(jobs, chosen, order, self._hurried, solution)
            left = np.flatnonzero(_is_unsettled(solution))
        self._solve_in_state_lanes(jobs, left, _NO_ORDER, self.solver, solution)
        return solution

    def reweigh(self, exit_weight: Floats) -> None:
        """Take other numbers for the same exits."""
        self.tables = self.tables._replace(choices=self.tables.choices._replace(exit_weight=exit_weight))
        self.packed = pack(self.tables)
        self._by_thread = _ByThread()

    def remembering(self, *, apart: bool) -> Solve:
        """Return a `solve` that keeps its plans, if there is room for enough of them."""
        solve = super().remembering(apart=apart)
        if PlanMemory.capacity(self.n_values) < _LEAST_PLANS_KEPT * len(self.task):
            return solve
        strata = np.arange(len(self.task))
        return PlanMemory(solve, self._regions.keys(strata) if apart else strata, self.n_values).solve

    def own_values(self, jobs: Jobs, solution: Solution) -> Floats:
        """Return V, which one more backup would leave as it is."""
        return solution.values[:, : self.n_states]

    def pull_back(self, jobs: Jobs, solution: Solution, cotangents: Cotangents) -> Floats:
        """Carry `cotangents` through the fixed points, and return the gradient [job, parameter]; NaN on failure."""
        back_end = solution.outcome["back_end"]
        is_left = back_end != LINEAR
        if self._linear and not is_left.all():
            self._linear.pull_back(jobs, np.flatnonzero(~is_left), solution, cotangents)
        if self.solver.backup != MAX and JOB_LANES in back_end:
            for like in precisions_for(self.solver):
                for batch in self._batcher.batches(jobs, solution.outcome["lane_bytes"] == like.itemsize):
                    is_done = adjoint_in_job_lanes(self.tables, jobs, *batch, self.solver, like, solution, cotangents)
                    is_left[batch.chosen] = ~is_done

        def in_state_lanes(chosen: Ints, order: Ints, solver: Solver) -> None:
            if len(chosen):
                keys = self._regions.keys(jobs.stratum[chosen])
                arguments = keys, self._regions.of(keys), order, self._workspace(jobs), solver, solution, cotangents
                is_left[chosen] = ~adjoint_in_state_lanes(self.packed, jobs, chosen, *arguments)

        if self._has_newton:
            in_state_lanes(np.flatnonzero(is_left & (back_end != NEWTON)), _NO_ORDER, self._hurried)
            for chosen, order in self._by_world(jobs, np.flatnonzero(is_left)):
                in_state_lanes(chosen, order, self.solver)
        in_state_lanes(np.flatnonzero(is_left), _NO_ORDER, self.solver)
        cotangents.settings[is_left] = np.nan
        for column, feature in enumerate(self._goal_features, start=self.tables.n_features):
            by_goal = feature[self.tables.tasks["goal"][jobs.task]]
            cotangents.settings[:, column] += (cotangents.arrival * by_goal).sum(axis=1)
        return cotangents.settings

    def add_flows(self, jobs: Jobs, solution: Solution, departures: Departures, flows: Floats) -> Bools:
        """Use the transpose of the linear system, for the jobs that it solved."""
        is_linear = solution.outcome["back_end"] == LINEAR
        if self._linear and is_linear.any():
            self._linear.add_flows(jobs, np.flatnonzero(is_linear), solution, departures, flows)
        return is_linear

    def piece_size(self, n_jobs: int) -> int:
        """Fill whole blocks of lanes, where jobs can be solved together."""
        size = super().piece_size(n_jobs)
        if size < n_jobs and self.has_batches:
            width = BYTES // precisions_for(self.solver)[0].itemsize
            n_blocks = math.ceil(min(_VALUES_PER_PIECE / self.n_states, n_jobs / _LEAST_PIECES) / width)
            size = max(size, width * n_blocks)
        return min(size, max(_MOST_JOBS, _LEAST_VALUES // self.n_states))

    def can_be_apart(self, n_jobs: int) -> bool:
        """Say whether this many jobs would gain little from being solved together."""
        return self._linear is None and (n_jobs < LEAST_BATCH or n_jobs * self.n_states <= _FEW_VALUES)

    @property
    def can_jump(self) -> bool:
        """Whether there may be several fixed points, between which the defined one moves."""
        return self.solver.backup == BOLTZMANN

    @property
    def has_batches(self) -> bool:
        """Whether any jobs can be solved together, which is what makes thousands of them practical."""
        return self._linear is not None or bool((self._batcher.region_number != ABSENT).any())

    @cached_property
    def _batcher(self) -> Batcher:
        return Batcher(self.tables, self._mdps, self.task, self._starts)

    def _workspace(self, jobs: Jobs) -> Workspace:
        if not hasattr(self._by_thread, "workspace"):
            self._by_thread.workspace = empty_workspace(self.packed, jobs, len(self.task))
        return self._by_thread.workspace

    @cached_property
    def _is_endless(self) -> Bools:
        """Mark the tasks of patient agents who never finish, for which sweeps are not worth trying."""
        return np.array([mdp.discount > _PATIENT and not mdp.terminal.any() for mdp in self._mdps])

    def _solve_in_job_lanes(self, jobs: Jobs, solution: Solution) -> None:
        is_suited = ~self._is_endless[jobs.task] if self._has_newton else True
        for like in precisions_for(self.solver):
            for batch in self._batcher.batches(jobs, _is_unsettled(solution) & is_suited):
                if self._each_alone or self._batcher.pays(jobs, batch, like):
                    solve_in_job_lanes(self.tables, jobs, *batch, self.solver, like, solution)

    def _solve_in_state_lanes(self, jobs: Jobs, chosen: Ints, order: Ints, solver: Solver, solution: Solution) -> None:
        if len(chosen):
            keys = self._regions.keys(jobs.stratum[chosen])
            arguments = keys, self._regions.of(keys), order, self._workspace(jobs), solver, solution
            solve_in_state_lanes(self.packed, jobs, chosen, *arguments)

    def _by_world(self, jobs: Jobs, chosen: Ints) -> list[tuple[Ints, Ints]]:
        """Sort some jobs by their worlds, and give each world's order of elimination."""
        world = self.tables.tasks["state_start"][jobs.task[chosen]]
        parts = [chosen[world == first] for first in set(world.tolist())]
        return [(part, self._order_of(jobs.task[part[0]])) for part in parts]

    def _order_of(self, task: int) -> Ints:
        first, stop = self.tables.tasks[task][["state_start", "state_stop"]].item()
        if first not in self._orders:
            self._orders[first] = elimination_order(self.tables, first, stop)
        return self._orders[first]


def _is_unsettled(solution: Solution) -> Bools:
    return ~(solution.outcome["converged"] | solution.outcome["has_no_values"])


def whole_q(tables: Tables, mdp: MDP, solver: Solver, beta: float) -> Floats:
    """Return Q [pair] in a world with no features or options, or raise `ConvergenceError`."""
    first = np.zeros(1, np.int64)
    planner = FixedPointSolver(tables, [mdp], solver, first, [np.arange(len(mdp.states))])
    jobs = planner.jobs(first, np.full((1, 1), float(beta)))
    solution = planner.solve(jobs)
    require_solved(solution.outcome)
    return all_q(tables, jobs, solution.values[0])
