"""Plans that have been made before. Cues and step times leave them as they are, and subjects can share them."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.tables import OUTCOME, Jobs, Solution
from bihrl.model.support.arrays import Ints, bytes_of_rows

_MOST_BYTES = 50_000_000
_BYTES_A_KEY = 300


class PlanMemory:
    """Calls `solve` for those jobs alone that it does not remember: a direct-mapped cache. Threads may share it.

    Strata of one `region` [stratum] have the same plan under the same θ, ω and β. That plan must not depend on which
    other jobs `solve` is given, or else a chain's draws would depend on what was remembered.
    """

    def __init__(self, solve: Callable[[Jobs], Solution], region: Ints, n_states: int) -> None:
        self._solve = solve
        distinct, self._region = np.unique(region, return_inverse=True)
        self._n_regions = len(distinct)
        self._n_states = n_states
        size = self.capacity(n_states)
        while math.gcd(size, self._n_regions) > 1:  # or else one region could use only some of the slots
            size += 1
        self._plans = Solution(np.empty((size, n_states)), np.empty((size, n_states)), np.empty(size, OUTCOME))
        self._keys = np.full(size, ABSENT)
        self._number_of_setting = defaultdict[bytes, int](count().__next__)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return PlanMemory, (self._solve, self._region, self._n_states)

    @staticmethod
    def capacity(n_states: int) -> int:
        """Return how many plans it holds."""
        return _MOST_BYTES // (16 * n_states + _BYTES_A_KEY)

    def solve(self, jobs: Jobs) -> Solution:
        """Find the jobs' fixed points."""
        begins_run = np.ones(len(jobs.stratum), bool)  # a group's jobs are neighbours, and have one setting
        begins_run[1:] = (jobs.settings[1:] != jobs.settings[:-1]).any(axis=1)
        with self._lock:
            if len(self._number_of_setting) > len(self._keys):
                self._number_of_setting.clear()
            numbers = np.array([self._number_of_setting[row] for row in bytes_of_rows(jobs.settings[begins_run])])
            keys = numbers[begins_run.cumsum() - 1] * self._n_regions + self._region[jobs.stratum]
            slots = keys % len(self._keys)
            missing = np.flatnonzero(self._keys[slots] != keys)
            solution = Solution(*[table.take(slots, axis=0) for table in self._plans])
        if len(missing):
            new_keys, first, place = np.unique(keys[missing], True, True)
            solved = self._solve(Jobs._make(part.take(missing[first], axis=0) for part in jobs))
            for table, new in zip(solution, solved, strict=True):
                table[missing] = new.take(place, axis=0)
            self._keep(new_keys, solved)
        return solution

    def _keep(self, keys: Ints, solved: Solution) -> None:
        if not solved.outcome["converged"].all():  # one job's lack of values may have been put down to its whole group
            return
        slots = keys % len(self._keys)
        with self._lock:  # where a slot comes twice, NumPy keeps the last
            for table, new in zip([self._keys, *self._plans], [keys, *solved], strict=True):
                table[slots] = new
