"""All the numbers that a likelihood depends on."""

from typing import Any, NamedTuple

import numpy as np

from bihrl.model.support.arrays import Bools, Floats, Ints, as_floats
from bihrl.model.support.errors import InputError

STEP_LOGP = "step_logp"
NO_STEP_LOGP = np.zeros((2, 0))


class Inputs(NamedTuple):
    """The agent's parameters, and the log density of whatever else was observed of each step. Also slopes in them."""

    settings: Floats  # [group, parameter]
    step_logp: Floats = NO_STEP_LOGP  # [2, step]: if it was a decision, and if it was inside an option

    def copied(self) -> "Inputs":
        """Return arrays of the kind that kernels take, which no compiled function will write to again."""
        return Inputs(np.array(self.settings, order="C"), np.array(self.step_logp, order="C"))

    def groups_unlike(self, other: "Inputs", group_of_step: Ints) -> Bools:
        """Mark which of several groups have other inputs there."""
        is_unlike = (self.settings != other.settings).any(axis=1)
        if self.step_logp.size:
            is_unlike[group_of_step[(self.step_logp != other.step_logp).any(axis=0)]] = True
        return is_unlike


def as_step_logp(given: Any, n_steps: int) -> Floats:
    """Check constant log densities. None stands for no further observation."""
    if given is None:
        return NO_STEP_LOGP
    table = np.array(as_floats(given, STEP_LOGP), order="C")
    require_steps(table.shape, n_steps)
    if len(bad := np.argwhere(~(table < np.inf))):
        raise InputError(
            f"{STEP_LOGP} is {table[tuple(bad[0])]} at step {bad[0, 1]}; give 0 where nothing was observed"
        )
    return table


def require_steps(shape: tuple[int, ...], n_steps: int) -> None:
    """Check that there are two log densities for each step."""
    if shape != (2, n_steps):
        raise InputError(f"the trajectories have {n_steps:,} steps, so {STEP_LOGP} must be (2, {n_steps}), not {shape}")
