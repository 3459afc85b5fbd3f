"""Checks and shapes of θ, ω, β, groups and the solver's settings."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bihrl.model.arrays import as_floats
from bihrl.model.kernels.tables import BACKUPS, LOGSUMEXP, Floats, Ints, Solver
from bihrl.model.labels import Labels, unknown
from bihrl.model.tasks import Tasks

type Backup = Literal["boltzmann", "max", "logsumexp"]
type Weights = ArrayLike | Mapping[Any, float] | None

TOLERANCE = 1e-8
MAX_SWEEPS = 100_000
NOT_CONVERGED = (
    "soft value iteration did not converge. The values may have no limit, as when a cycle pays at discount 1, "
    "or may need more sweeps: lower the discount, or raise max_sweeps or tolerance"
)


class ConvergenceError(ValueError):
    """Soft value iteration did not reach its fixed point."""


class Parameters(NamedTuple):
    """θ, ω and β on common batch axes. The group axis has length 1 where a parameter is shared."""

    theta: Floats  # [..., group, feature]
    omega: Floats  # [..., group, option]
    beta: Floats  # [..., group]

    def at(self, index: tuple[int, ...]) -> tuple[Floats, Floats, Floats]:
        """Copy out one member of the batch, as the kernels take it."""
        return self.theta[index].copy(), self.omega[index].copy(), self.beta[index].copy()


def as_solver(backup: str, tolerance: float, max_sweeps: int) -> Solver:
    """Check the solver's settings."""
    if backup not in BACKUPS:
        raise ValueError(unknown("backup", backup, BACKUPS))
    if not isinstance(tolerance, Real) or not 0 < tolerance < np.inf:
        raise ValueError(f"tolerance must be a positive number, not {tolerance!r}")
    return Solver(BACKUPS.index(backup), float(tolerance), as_count(max_sweeps, "max_sweeps", least=1))


def as_count(given: object, argument: str, *, least: int) -> int:
    """Check a whole number."""
    if not isinstance(given, Integral) or isinstance(given, bool) or int(given) < least:
        raise ValueError(f"{argument} must be a whole number of at least {least}, not {given!r}")
    return int(given)


def as_group(group: ArrayLike | None, n_trajectories: int) -> Ints:
    """Check that there is a group's number for each trajectory; by default all are in group 0."""
    if group is None:
        return np.zeros(n_trajectories, np.int64)
    numbers = np.asarray(group)
    if numbers.shape != (n_trajectories,) or (numbers.size and (numbers.dtype.kind not in "iu" or numbers.min() < 0)):
        raise ValueError(f"group must hold one integer, 0 or more, for each of the {n_trajectories} trajectories")
    return numbers.astype(np.int64)


def as_theta(theta: Weights, tasks: Tasks) -> Floats:
    """Check θ [..., feature]; the default is zeros."""
    return _as_weights(theta, "theta", "feature", tasks.feature_names, default=0.0)


def as_omega(omega: Weights, tasks: Tasks) -> Floats:
    """Check ω [..., option]; the default is ones."""
    weights = _as_weights(omega, "omega", "option", tasks.option_names, default=1.0)
    if len(bad := np.argwhere(weights < 0)):
        raise ValueError(f"omega for option {tasks.option_names[bad[0, -1]]!r} is negative; weights must be 0 or more")
    return weights


def as_beta(beta: ArrayLike, solver: Solver) -> Floats:
    """Check β [...]."""
    values = as_floats(beta, "beta")
    if len(bad := values[~(np.isfinite(values) & (values >= 0))]):
        raise ValueError(f"beta must be finite and not negative, not {bad[0]}")
    if solver.backup == LOGSUMEXP and (values == 0).any():
        raise ValueError('beta must be above 0 under the "logsumexp" backup, which divides by it')
    return values


def require_last_axis(shape: tuple[int, ...], argument: str, axis: str, length: int) -> None:
    """Check that the last axis runs over all features or all options."""
    if shape[-1:] != (length,):
        raise ValueError(
            f"{argument} must have one entry per {axis} ({length}) on its last axis, not the shape {shape}"
        )


def require_groups(n_groups: int, argument: str, group: Ints) -> None:
    """Check that a parameter is shared, or has an entry for every group."""
    if n_groups != 1 and group.max(initial=0) >= n_groups:
        raise ValueError(f"group runs up to {group.max(initial=0)}, but {argument} has only {n_groups} groups")


def as_parameters(
    tasks: Tasks, solver: Solver, theta: Weights, omega: Weights, beta: ArrayLike, group: Ints | None
) -> Parameters:
    """Check θ, ω and β, and broadcast their batch axes. With `group`, their last leading axis runs over groups."""
    arrays = {
        "theta": as_theta(theta, tasks),
        "omega": as_omega(omega, tasks),
        "beta": as_beta(beta, solver)[..., None],
    }
    try:
        np.broadcast_shapes(*(array.shape[:-1] for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape[:-1]}" for name, array in arrays.items())
        raise ValueError(f"the leading axes do not broadcast: {shapes}") from None
    for name, array in arrays.items():
        if group is None or array.ndim == 1:
            arrays[name] = array[..., None, :]
        else:
            require_groups(array.shape[-2], name, group)
    batch = np.broadcast_shapes(*(array.shape[:-2] for array in arrays.values()))
    thetas, omegas, betas = (np.broadcast_to(array, batch + array.shape[-2:]) for array in arrays.values())
    return Parameters(thetas, omegas, betas[..., 0])


def as_one_setting(parameters: Parameters, caller: str) -> tuple[Floats, Floats, Floats]:
    """Refuse batch axes, for callers that take a single (θ, ω, β)."""
    if batch := parameters.beta.shape[:-1]:
        raise ValueError(f"{caller} takes one setting of theta, omega and beta, not a batch of shape {batch}")
    return parameters.at(())


def _as_weights(given: Weights, argument: str, axis: str, labels: Labels, default: float) -> Floats:
    if given is None:
        return np.full(len(labels), default)
    if isinstance(given, pd.Series | pd.DataFrame | xr.DataArray):
        given = _in_order(xr.DataArray(given), argument, axis, labels)
    if isinstance(given, list | tuple) and given and all(isinstance(label, str) for label in given):
        given = dict.fromkeys(given, 1.0)
    if isinstance(given, Mapping):
        for label in given:
            if label not in labels:
                raise ValueError(f"{argument}: {unknown(axis, label, labels)}")
        given = [given.get(label, 0.0) for label in labels]
    weights = as_floats(given, argument)
    require_last_axis(weights.shape, argument, axis, len(labels))
    if len(bad := np.argwhere(~np.isfinite(weights))):
        raise ValueError(f"{argument} for {axis} {labels[bad[0, -1]]!r} is {weights[tuple(bad[0])]}; it must be finite")
    return weights


def _in_order(given: xr.DataArray, argument: str, axis: str, labels: Labels) -> xr.DataArray:
    """Align a labelled array by its labels, which must then be exactly the world's."""
    given = given.transpose(..., axis) if axis in given.dims else given
    if (
        not given.ndim
        or (index := given.indexes.get(given.dims[-1])) is None
        or index.equals(pd.RangeIndex(len(index)))
    ):
        return given
    place = {str(label): at for at, label in enumerate(index)}
    if len(place) < len(index) or place.keys() != set(map(str, labels)):
        raise ValueError(f"{argument} is labelled, so its labels must be exactly the {axis}s; for a few, pass a dict")
    return given[..., [place[str(label)] for label in labels]]
