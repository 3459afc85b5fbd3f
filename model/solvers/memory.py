"""Plans that have been made before. Cues and step times leave them as they are, and subjects can share them."""

import threading
from collections.abc import Callable
from itertools import repeat
from typing import Any

import numpy as np

from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.tables import OUTCOME, Jobs, Solution
from bihrl.model.support.arrays import Ints, bytes_of_rows

_MOST_BYTES = 50_000_000
_BYTES_A_KEY = 300


class PlanMemory:
    """Calls `solve` for those jobs alone that it has not seen. Threads may share it.

    Strata of one `kind` have the same plan under the same θ, ω and β. That plan must not depend on which other jobs
    `solve` is given, or else a chain's draws would depend on what was remembered.
    """

    def __init__(self, solve: Callable[[Jobs], Solution], kind: Ints, n_states: int) -> None:
        self._solve = solve
        self._kind = kind
        self._n_states = n_states
        size = self.capacity(n_states)
        self._plans = Solution(np.empty((size, n_states)), np.empty((size, n_states)), np.empty(size, OUTCOME))
        self._slots: dict[bytes, int] = {}
        self._n_used = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return PlanMemory, (self._solve, self._kind, self._n_states)

    @staticmethod
    def capacity(n_states: int) -> int:
        """Return how many plans it holds."""
        return _MOST_BYTES // (16 * n_states + _BYTES_A_KEY)

    def solve(self, jobs: Jobs) -> Solution:
        """Find the fixed points of at most `capacity` jobs."""
        keys = bytes_of_rows(np.column_stack([self._kind[jobs.stratum], jobs.settings]))
        with self._lock:
            slots = np.fromiter(map(self._slots.get, keys, repeat(ABSENT)), np.int64, len(keys))
            solution = Solution(*[table.take(slots, axis=0) for table in self._plans])
        missing = np.flatnonzero(slots == ABSENT).tolist()
        if not missing:
            return solution
        standing_for = {keys[job]: job for job in missing}
        chosen = np.array(list(standing_for.values()))
        solved = self._solve(Jobs._make(part.take(chosen, axis=0) for part in jobs))
        place = dict(zip(standing_for, range(len(chosen)), strict=True))
        places = [place[keys[job]] for job in missing]
        for table, new in zip(solution, solved, strict=True):
            table[missing] = new.take(places, axis=0)
        self._keep(list(standing_for), solved)
        return solution

    def _keep(self, keys: list[bytes], solved: Solution) -> None:
        if not solved.outcome["converged"].all():  # one job's lack of values may have been put down to its whole group
            return
        with self._lock:
            if self._n_used + len(keys) > len(self._plans.outcome):
                self._slots.clear()
                self._n_used = 0
            first = self._n_used
            self._n_used += len(keys)
            for table, new in zip(self._plans, solved, strict=True):
                table[first : self._n_used] = new
            self._slots.update(zip(keys, range(first, self._n_used), strict=True))
