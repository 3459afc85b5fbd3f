"""Users' parameters, checked against `support/parameters.py` and joined into settings; also groups and the solver."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from bihrl.model.agents.problem import Problem
from bihrl.model.io.labels import unknown
from bihrl.model.io.weights import as_weights
from bihrl.model.kernels.tables import BACKUPS, LOGSUMEXP, Solver
from bihrl.model.runtime.limits import as_count
from bihrl.model.support.arrays import Floats, Ints, as_floats, starts_of
from bihrl.model.support.errors import InputError
from bihrl.model.support.parameters import BETA, COEFFICIENTS, PARAMETERS, in_setting

type Backup = Literal["boltzmann", "max", "logsumexp"]
type Repeats = Literal["previous", "state"]


def as_solver(backup: str, tolerance: float, max_sweeps: int) -> Solver:
    """Check the solver's settings."""
    if backup not in BACKUPS:
        raise InputError(unknown("backup", backup, BACKUPS))
    if not isinstance(tolerance, Real) or not 0 < tolerance < np.inf:
        raise InputError(f"tolerance must be a positive number, not {tolerance!r}")
    return Solver(BACKUPS.index(backup), float(tolerance), as_count(max_sweeps, "max_sweeps", least=1))


def as_group(group: ArrayLike | None, n_trajectories: int) -> Ints | None:
    """Check that there is a group's number for each trajectory, if there are groups."""
    if group is None:
        return None
    numbers = np.asarray(group)
    if numbers.shape != (n_trajectories,) or (numbers.size and (numbers.dtype.kind not in "iu" or numbers.min() < 0)):
        raise InputError(f"group must hold one integer, 0 or more, for each of the {n_trajectories} trajectories")
    return numbers.astype(np.int64)


def as_parameter(name: str, given: Any, problem: Problem, solver: Solver) -> Floats:
    """Check one parameter, with any leading axes. None stands for its default."""
    axis, default, lowest, highest, requirement, _ = PARAMETERS[name]
    if axis is None:
        values = as_floats(default if given is None else given, name)
    else:
        values = as_weights(given, name, axis, problem.labels[axis], default or 0.0)
    if len(bad := np.argwhere(~(np.isfinite(values) & (values >= lowest) & (values <= highest)))):
        if axis is None:
            raise InputError(f"{name} must be {requirement}, not {values[tuple(bad[0])]}")
        label = problem.labels[axis][bad[0, -1]]
        raise InputError(f"{name} for {axis} {label!r} is negative; weights must be {requirement}")
    if name == "beta" and solver.backup == LOGSUMEXP and (values == 0).any():
        raise InputError('beta must be above 0 under the "logsumexp" backup, which divides by it')
    return values


def columns_of(problem: Problem) -> dict[str, slice]:
    """Return each parameter's part of a setting."""
    parameters = in_setting(bool(problem.n_coefficients))
    lengths = {axis: len(labels) for axis, labels in problem.labels.items()} | {COEFFICIENTS: problem.n_coefficients}
    bounds = starts_of([lengths[axis] if axis else 1 for axis, *_ in parameters.values()]).tolist()
    return dict(zip(parameters, map(slice, bounds[:-1], bounds[1:]), strict=True))


def support_of(problem: Problem, solver: Solver) -> Floats:
    """Return the lowest and the highest value [2, parameter] of each column of a setting."""
    widths = [part.stop - part.start for part in columns_of(problem).values()]
    parameters = in_setting(bool(problem.n_coefficients)).values()
    bounds = np.repeat([(parameter.lowest, parameter.highest) for parameter in parameters], widths, axis=0).T
    if solver.backup == LOGSUMEXP:
        bounds[0, BETA] = np.finfo(float).tiny
    return np.ascontiguousarray(bounds)


def as_settings(problem: Problem, solver: Solver, given: Mapping[str, Any], group: Ints | None = None) -> Floats:
    """Check the parameters, and join them as [..., group, parameter]; the group axis has length 1 if all is shared."""
    arrays = {}
    for name, parameter in in_setting(bool(problem.n_coefficients)).items():
        values = given[name] if name == COEFFICIENTS else as_parameter(name, given.get(name), problem, solver)
        arrays[name] = values if parameter.axis else values[..., None]
    try:
        leading = np.broadcast_shapes(*(array.shape[:-1] for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape[:-1]}" for name, array in arrays.items())
        raise InputError(f"the leading axes do not broadcast: {shapes}") from None
    for name, array in arrays.items():
        if group is not None and array.ndim > 1:
            require_groups(array.shape[-2], name, group)
    parts = [np.broadcast_to(array, (*leading, array.shape[-1])) for array in arrays.values()]
    settings = np.concatenate(parts, axis=-1)
    return np.ascontiguousarray(settings if group is not None and leading else settings[..., None, :])


def as_one_setting(settings: Floats, caller: str) -> Floats:
    """Refuse batch axes, for callers that take a single (θ, ω, β)."""
    if batch := settings.shape[:-2]:
        raise InputError(f"{caller} takes one setting of theta, omega and beta, not a batch of shape {batch}")
    return settings


def require_groups(n_groups: int, argument: str, group: Ints) -> None:
    """Check that a parameter is shared, or has an entry for every group."""
    if n_groups != 1 and group.max(initial=0) >= n_groups:
        raise InputError(f"group runs up to {group.max(initial=0)}, but {argument} has only {n_groups} groups")
