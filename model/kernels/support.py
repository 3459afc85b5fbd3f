"""Checks on parameters that arrive unchecked, from inside a chain."""

import math

from bihrl.model.kernels.compilation import kernel
from bihrl.model.kernels.tables import LOGSUMEXP, Floats, Jobs, Solver

INSIDE, OUTSIDE, UNDEFINED = range(3)


@kernel
def locate(jobs: Jobs, theta: Floats, omega: Floats, beta: Floats, solver: Solver) -> int:
    """Say whether ω and β are inside the model's support, outside it, or not numbers at all."""
    for n_groups in (len(theta), len(omega), len(beta)):
        for group in jobs.group:
            if n_groups != 1 and group >= n_groups:
                raise ValueError("theta, omega and beta must each be shared, or have an entry for every group")
    place = INSIDE
    for weight in omega.flat:
        if weight < 0:
            return OUTSIDE
        if not math.isfinite(weight):
            place = UNDEFINED
    for value in beta:
        if value < 0 or (value == 0 and solver.backup == LOGSUMEXP):
            return OUTSIDE
        if not math.isfinite(value):
            place = UNDEFINED
    return place
