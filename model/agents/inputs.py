"""All the numbers that a likelihood depends on."""

from typing import Any, NamedTuple

import numpy as np

from bihrl.model.support.arrays import Bools, Floats, Ints, as_floats
from bihrl.model.support.errors import InputError

STEP_LOGP, CUE_VALUES = "step_logp", "cue_values"
FIRST_CUE_VALUE = 2  # the row of `Inputs.step_logp` that follows the densities
NO_STEP_LOGP = np.zeros((2, 0))


class Inputs(NamedTuple):
    """The agent's parameters, and what is given of each step. Also the gradient in them."""

    settings: Floats  # [group, parameter]
    # The log density of whatever else was observed, if the step was a decision and if it was inside an option.
    # Then, if the agent has `cue_values`, a row for each action.
    step_logp: Floats = NO_STEP_LOGP  # [row, step]

    def of_choices(self) -> "Inputs":
        """Return the inputs under which nothing but the choices is observed."""
        if len(self.step_logp) == FIRST_CUE_VALUE:
            return Inputs(self.settings)
        return Inputs(self.settings, np.pad(self.step_logp[FIRST_CUE_VALUE:], [(FIRST_CUE_VALUE, 0), (0, 0)]))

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


def as_cue_values(given: Any, n_steps: int, n_actions: int) -> Floats:
    """Check constant values [step, action]."""
    table = as_floats(given, CUE_VALUES)
    require_actions(table.shape, n_steps, n_actions)
    if len(bad := np.argwhere(~np.isfinite(table))):
        raise InputError(f"{CUE_VALUES} is {table[tuple(bad[0])]} at step {bad[0, 0]}; it must be finite")
    return table


def require_actions(shape: tuple[int, ...], n_steps: int, n_actions: int) -> None:
    """Check that there is a value for each action at each step."""
    if shape != (n_steps, n_actions):
        raise InputError(f"{CUE_VALUES} must have the axes (step, action), here {n_steps, n_actions}, not {shape}")
