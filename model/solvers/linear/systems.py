"""The jobs that are linear, and the factorisations that they share. `kernels/linear.py` has the mathematics."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from bihrl.model.kernels.packing import Packed
from bihrl.model.kernels.tables import Cotangents, Jobs, Solution, Tables
from bihrl.model.solvers.departures import Departures
from bihrl.model.solvers.linear.adjoint import adjoint_linear
from bihrl.model.solvers.linear.flows import add_linear_flows
from bihrl.model.solvers.linear.solve import System, build_system, solve_linear
from bihrl.model.solvers.lu import COMPLETE, SMALL_PIVOT
from bihrl.model.solvers.regions import Regions
from bihrl.model.support.arrays import Bools, Floats, Ints, distinct_rows
from bihrl.model.support.graphs import reachable_from
from bihrl.model.worlds.mdp import MDP

_WORK_PER_CHOICE = 2000  # products in a factorisation, for each task that shares it; beyond that, sweeps are quicker
_MOST_WORK = 5_000_000_000
_MOST_KEPT = 4


def linear_tasks(tables: Tables) -> Bools:
    """Mark the tasks with no discount, in which each choice has one exit and none is cut short by the goal."""
    tasks = tables.tasks
    irregular_before = np.concatenate([[0], np.cumsum(np.diff(tables.choices.exit_start) != 1)])
    before = irregular_before[tables.pair_start] + irregular_before[tables.option_start]
    has_single_exits = before[tasks["state_stop"]] == before[tasks["state_start"]]
    return has_single_exits & (tasks["discount"] == 1) & (tasks["passage_start"] == tasks["passage_stop"])


class LinearSolver:
    """Solves jobs of `linear_tasks` under "logsumexp". Its arguments are those of `FixedPointSolver`."""

    def __init__(
        self,
        tables: Packed[Tables],
        mdps: Sequence[MDP],
        task: Ints,
        starts: Sequence[Ints],
        group: Ints,
        regions: Regions,
        order_of: Callable[[int], Ints],
    ) -> None:
        self._tables = tables
        self._mdps = mdps
        self._task = task
        self._starts = starts
        self._group = group
        self._regions = regions
        self._order_of = order_of
        self._world = tables.content.tasks["state_start"][task]  # [stratum]
        self._shared_states: dict[int, Ints] = {}
        self._recent: tuple[tuple[Any, Any], ...] = ()  # replaced whole, so that threads may share it

    def solve(self, jobs: Jobs, among: Ints, tolerance: float, solution: Solution) -> None:
        """Solve these jobs, or show that they have no values. Any whose z is out of range is left unsolved.

        Where one job has no values, the others of its group and setting are not tried, and are marked likewise.
        """
        outcome = solution.outcome
        for chosen, system, ending in self._systems(jobs, among, outcome["has_no_values"]):
            if ending == COMPLETE:
                solve_linear(self._tables, system, jobs, chosen, tolerance, solution)
            elif ending == SMALL_PIVOT:
                outcome["has_no_values"][chosen] = True

    def pull_back(self, jobs: Jobs, among: Ints, solution: Solution, cotangents: Cotangents) -> None:
        """Carry the cotangents of jobs that were solved here through their fixed points."""
        for chosen, system, _ in self._systems(jobs, among, np.zeros(len(jobs.stratum), bool)):
            adjoint_linear(self._tables, system, jobs, chosen, solution, cotangents)

    def add_flows(self, jobs: Jobs, among: Ints, solution: Solution, departures: Departures, flows: Floats) -> None:
        """Add the `flows` [choice] of jobs that were solved here."""
        for chosen, system, _ in self._systems(jobs, among, np.zeros(len(jobs.stratum), bool)):
            add_linear_flows(self._tables, system, jobs, chosen, solution.values, departures, flows)

    def _systems(self, jobs: Jobs, among: Ints, has_no_values: Bools) -> Iterator[tuple[Ints, Packed[System], int]]:
        """Give jobs with the system that serves them, and how its factorisation ended."""
        keys = np.column_stack([self._world[jobs.stratum[among]], jobs.settings[among]])
        firsts, kind = distinct_rows(keys)
        for number, first in enumerate(firsts):
            chosen = among[kind == number]
            system, ending = self._shared_system(jobs, chosen[0], keys[first].tobytes())
            if ending != SMALL_PIVOT:
                yield chosen, system, ending
                continue
            # A goal cuts some cycles, so its own task may have values although the world has none.
            group = self._group[jobs.stratum[chosen]]
            for job, of_job in zip(chosen.tolist(), group.tolist(), strict=True):
                if not has_no_values[job]:
                    system, ending = self._system_of_one(jobs, job)
                    yield chosen[group == of_job] if ending == SMALL_PIVOT else np.array([job]), system, ending

    def _shared_system(self, jobs: Jobs, job: int, key: bytes) -> tuple[Packed[System], int]:
        recent = self._recent
        if (found := dict(recent).get(key)) is None:
            strata = np.flatnonzero(self._world == self._world[jobs.stratum[job]])
            states = self._states_of_all(strata)
            found = build_system(self._tables, jobs, job, states, False, self._most_work(len(strata)))
            self._recent = (*self._recent[1 - _MOST_KEPT :], (key, found))
        return found

    def _system_of_one(self, jobs: Jobs, job: int) -> tuple[Packed[System], int]:
        order = self._order_of(jobs.task[job])
        is_kept = self._regions.is_needed(jobs.stratum[job]) | self._mdps[jobs.task[job]].terminal
        return build_system(self._tables, jobs, job, order[is_kept[order]], True, self._most_work(1))

    def _states_of_all(self, strata: Ints) -> Ints:
        """Return the states that some of a world's strata can reach, and that are live in some of their tasks."""
        world = int(self._world[strata[0]])
        if world not in self._shared_states:
            mdps = [self._mdps[task] for task in np.unique(self._task[strata])]
            starts = np.concatenate([self._starts[stratum] for stratum in strata])
            is_kept = reachable_from(mdps[0].graph, np.bincount(starts, minlength=len(mdps[0].states)) > 0)
            is_kept &= ~np.logical_and.reduce([mdp.dead for mdp in mdps])
            order = self._order_of(self._task[strata[0]])
            self._shared_states[world] = order[is_kept[order]]
        return self._shared_states[world]

    def _most_work(self, n_tasks: int) -> int:
        return min(_WORK_PER_CHOICE * len(self._tables.content.choices.label) * n_tasks, _MOST_WORK)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recent": ()}
