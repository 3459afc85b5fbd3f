"""The agent's parameters. Checks, the Op's inputs, a study's keys and the kernels' columns all follow from this table.

One *setting* is a row of numbers, with the parameters side by side in the table's order. Vectors come first, so a
scalar's column is counted from the end.
"""

import math
from typing import NamedTuple


class Parameter(NamedTuple):
    """One row of the table."""

    axis: str | None  # of a vector
    default: float | None  # None if it must be given
    lowest: float = -math.inf
    highest: float = math.inf
    requirement: str = "finite"  # the support in words, for errors
    is_habit: bool = False  # then it multiplies a cue of `kernels/habits.py`, in the logit of each action


PARAMETERS = {
    "theta": Parameter("feature", 0.0),
    "omega": Parameter("option", 1.0, lowest=0.0, requirement="0 or more"),
    "beta": Parameter(None, None, lowest=0.0, requirement="finite and not negative"),
    "perseveration": Parameter(None, 0.0, is_habit=True),
    "lapse": Parameter(None, 0.0, lowest=0.0, highest=1.0, requirement="a probability"),
    "backtracking": Parameter(None, 0.0, is_habit=True),
}

SCALARS = tuple(name for name, parameter in PARAMETERS.items() if parameter.axis is None)
COLUMN = {name: place - len(SCALARS) for place, name in enumerate(SCALARS)}
BETA = COLUMN["beta"]  # θ and ω end where it starts
HABITS = tuple(name for name, parameter in PARAMETERS.items() if parameter.is_habit)
# What the planner does not foresee. A model has these only if they are given.
UNFORESEEN = tuple(name for name in SCALARS if PARAMETERS[name].default is not None)

COEFFICIENTS = "coefficients"  # of all learned options, end to end, where any are PyMC expressions


def in_setting(has_coefficients: bool) -> dict[str, Parameter]:
    """Return the parts of a setting, in order. Users give the coefficients with their options, and not by name."""
    if not has_coefficients:
        return PARAMETERS
    return {"theta": PARAMETERS["theta"], COEFFICIENTS: Parameter(COEFFICIENTS, None)} | PARAMETERS
