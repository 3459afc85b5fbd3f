"""The Metropolis step for everything that is not a set."""

from typing import Any

import numpy as np
import pymc as pm

from bihrl.inference.policy_walk import FAILURES
from bihrl.model.failures import failures_so_far

# A draw of the sets costs dozens of evaluations, so a few more here keep this step from being the slow one to mix.
_STEPS_PER_DRAW = 5


class RandomWalk(pm.Metropolis):
    """PyMC's Metropolis step, taken several times a draw, which records the likelihood's failures."""

    default_tune_steps = 300
    stats_dtypes_shapes = pm.Metropolis.stats_dtypes_shapes | {FAILURES: (np.int64, [])}

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Count failures from here."""
        super().setup_chain(rng, tune, draws)
        self._failures_before = failures_so_far()

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[dict[str, Any]]]:
        """Make one draw from `point`."""
        for _ in range(_STEPS_PER_DRAW):
            point, (stats,) = super().step(point)
        return point, [stats | {FAILURES: failures_so_far() - self._failures_before}]
