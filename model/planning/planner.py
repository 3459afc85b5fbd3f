"""Soft value iteration for any jobs, and its adjoint. This is the only file that chooses among the back ends."""

import math
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bihrl.model.kernels.choices import all_q
from bihrl.model.kernels.job_lanes.adjoint import adjoint_in_job_lanes
from bihrl.model.kernels.job_lanes.solve import solve_in_job_lanes
from bihrl.model.kernels.packing import pack
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.simd.codegen import BYTES
from bihrl.model.kernels.state_lanes.adjoint import adjoint_in_state_lanes
from bihrl.model.kernels.state_lanes.choice_table import Workspace, empty_workspace
from bihrl.model.kernels.state_lanes.solve import solve_in_state_lanes
from bihrl.model.kernels.tables import MAX, OUTCOME, Cotangents, Jobs, Solution, Solver, Tables
from bihrl.model.planning.bundles import LEAST_BUNDLE, Bundler, precisions_for
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.failures import NOT_CONVERGED, ConvergenceError
from bihrl.model.support.graphs import hops_from, reachable_from
from bihrl.model.worlds.mdp import MDP

TOLERANCE = 1e-8
MAX_SWEEPS = 100_000

# A kernel cannot be interrupted, so work goes in pieces. These bound their memory and their time.
_MOST_JOBS = 256
_VALUES_PER_PIECE = 1_000_000
_CHOICES_PER_PIECE = 1_000_000
_LEAST_PIECES = 4  # of work that is worth sharing among processors


class _ByThread(threading.local):
    """Working space, which a copy starts without."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _ByThread, ()


class Planner:
    """Plans for *cohorts*, each a task with the states that its trajectories start in.

    Parameters
    ----------
    tables : Tables
    mdps : sequence of MDP
        By task, with their goals.
    solver : Solver
    task : array, shape (cohort,)
    starts : sequence of arrays of states
        By cohort.
    goal_features : sequence of arrays, shape (goal, state)
        Their θ follow those of the worlds' features.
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
        each_alone: bool = False,
    ) -> None:
        self.tables = tables
        self._packed = pack(tables)
        self.solver = solver
        self.n_states = int((tables.tasks["state_stop"] - tables.tasks["state_start"]).max())
        self._mdps = mdps
        self._task = task
        self._starts = starts
        self._goal_features = goal_features
        self._each_alone = each_alone
        self._by_thread = _ByThread()
        self._region_of_cohort: dict[int, Ints] = {}
        self._distinct_regions: dict[tuple[int, bytes], Ints] = {}

    def jobs(self, cohort: Ints, settings: Floats) -> Jobs:
        """Pair each of these cohorts with a row of `settings`, which must lie in the support."""
        task = self._task[cohort]
        arrival = np.zeros((len(cohort), self.n_states if self._goal_features else 0))
        for column, feature in enumerate(self._goal_features, start=self.tables.n_features):
            arrival += settings[:, [column]] * feature[self.tables.tasks["goal"][task]]
        return Jobs(cohort, task, settings, arrival)

    def solve(self, jobs: Jobs) -> Solution:
        """Find each job's fixed point. Job lanes take what they are quicker at, and state lanes whatever is left."""
        n_jobs = len(jobs.cohort)
        solution = Solution(
            np.zeros((n_jobs, self.n_states)), np.zeros((n_jobs, self.n_states)), np.zeros(n_jobs, OUTCOME)
        )
        left = np.arange(n_jobs)
        if n_jobs >= LEAST_BUNDLE or self._each_alone:
            is_solved = solution.outcome["converged"]
            for like in precisions_for(self.solver):
                for bundle in self._bundler.bundles(jobs, ~is_solved):
                    if self._each_alone or self._bundler.pays(jobs, bundle, like):
                        solve_in_job_lanes(self.tables, jobs, *bundle, self.solver, like, solution)
            left = left[~is_solved]
            solution.values[left] = 0
        if len(left):
            regions = self._regions(jobs.cohort[left])
            solve_in_state_lanes(self._packed, jobs, left, regions, self._workspace(jobs), self.solver, solution)
        return solution

    def pull_back(self, jobs: Jobs, solution: Solution, cotangents: Cotangents) -> Floats:
        """Carry `cotangents` through the fixed points, and return the whole slopes [job, parameter]; NaN on failure."""
        is_left = np.ones(len(jobs.cohort), bool)
        lane_bytes = solution.outcome["lane_bytes"]
        if self.solver.backup != MAX and lane_bytes.any():
            for like in precisions_for(self.solver):
                for bundle in self._bundler.bundles(jobs, lane_bytes == like.itemsize):
                    is_done = adjoint_in_job_lanes(self.tables, jobs, *bundle, self.solver, like, solution, cotangents)
                    is_left[bundle.chosen] = ~is_done
        if len(left := np.flatnonzero(is_left)):
            regions = self._regions(jobs.cohort[left])
            adjoint_in_state_lanes(
                self._packed, jobs, left, regions, self._workspace(jobs), self.solver, solution, cotangents
            )
        for column, feature in enumerate(self._goal_features, start=self.tables.n_features):
            by_goal = feature[self.tables.tasks["goal"][jobs.task]]
            cotangents.settings[:, column] += (cotangents.arrival * by_goal).sum(axis=1)
        return cotangents.settings

    def pieces(self, n_jobs: int) -> list[slice]:
        """Cut this many jobs into pieces, in a way that does not depend on who will work on them."""
        if n_jobs <= 1:
            return [slice(0, n_jobs)]
        size = max(_CHOICES_PER_PIECE // max(self._most_choices, 1), 1)
        if size < n_jobs and self.has_bundles:
            width = BYTES // precisions_for(self.solver)[0].itemsize
            n_blocks = math.ceil(min(_VALUES_PER_PIECE / self.n_states, n_jobs / _LEAST_PIECES) / width)
            size = max(size, width * n_blocks)
        size = min(size, _MOST_JOBS)
        return [slice(first, first + size) for first in range(0, n_jobs, size)]

    @property
    def has_bundles(self) -> bool:
        """Whether any jobs can be solved together, which is what makes thousands of them practical."""
        return bool((self._bundler.region_number != ABSENT).any())

    @cached_property
    def _bundler(self) -> Bundler:
        return Bundler(self.tables, self._mdps, self._task, self._starts)

    @cached_property
    def _most_choices(self) -> int:
        before = self.tables.pair_start + self.tables.option_start
        return int((before[self.tables.tasks["state_stop"]] - before[self.tables.tasks["state_start"]]).max())

    def _workspace(self, jobs: Jobs) -> Workspace:
        if not hasattr(self._by_thread, "workspace"):
            self._by_thread.workspace = empty_workspace(self._packed, jobs)
        return self._by_thread.workspace

    def _regions(self, cohorts: Ints) -> Ints:
        if len(cohorts) == 1:
            return self._region(cohorts.item())[None]
        return np.array([self._region(cohort) for cohort in cohorts.tolist()])

    def _region(self, cohort: int) -> Ints:
        """Return the states that a cohort's plan needs, backwards from the end as values spread, and then ABSENT."""
        if cohort not in self._region_of_cohort:
            task = int(self._task[cohort])
            mdp = self._mdps[task]
            ends = mdp.terminal
            # An option that overlooks the goal is valued by the states behind it.
            links = sparse.diags_array(1.0 * ~ends) @ mdp._graph if mdp._base and mdp._options_see_goal else mdp._graph
            is_needed = reachable_from(links, np.bincount(self._starts[cohort], minlength=len(ends)) > 0) & ~ends
            key = task, is_needed.tobytes()
            if key not in self._distinct_regions:
                order = np.lexsort([hops_from(mdp._graph.T, ends), mdp._block])
                region = np.full(self.n_states, ABSENT)
                region[: is_needed.sum()] = order[is_needed[order]]
                self._distinct_regions[key] = region
            self._region_of_cohort[cohort] = self._distinct_regions[key]
        return self._region_of_cohort[cohort]


class WholePlan(NamedTuple):
    """One job, solved for every state."""

    values: Floats  # [state], which is 0 at the goal
    q: Floats  # [choice]
    residual: float
    sweeps: int


def solve_whole(tables: Tables, mdp: MDP, solver: Solver, setting: Floats) -> WholePlan:
    """Plan the only task of `tables`, or raise `ConvergenceError`."""
    first = np.zeros(1, np.int64)
    planner = Planner(tables, [mdp], solver, first, [np.arange(len(mdp.states))])
    jobs = planner.jobs(first, setting[None].copy())
    (values,), _, (outcome,) = planner.solve(jobs)
    if not outcome["converged"]:
        raise ConvergenceError(f"{NOT_CONVERGED} (residual {outcome['residual']:.3g} after {outcome['sweeps']} sweeps)")
    q = all_q(tables, jobs, values)
    return WholePlan(np.where(mdp.terminal, 0, values), q, float(outcome["residual"]), int(outcome["sweeps"]))
