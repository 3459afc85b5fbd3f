"""Checks and shapes of θ, ω, β, κ, ε, groups and the solver's settings."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bihrl.model.agent.problem import Tasks
from bihrl.model.kernels.tables import BACKUPS, LOGSUMEXP, NOTHING, REPEATS, SCALARS, Setting, Solver
from bihrl.model.support.arrays import Floats, Ints, as_floats
from bihrl.model.support.labels import Labels, unknown
from bihrl.model.support.limits import as_count

type Backup = Literal["boltzmann", "max", "logsumexp"]
type Repeats = Literal["previous", "state"]
type Weights = ArrayLike | Mapping[Any, float] | None

TOLERANCE = 1e-8
MAX_SWEEPS = 100_000


def as_solver(
    backup: str, tolerance: float, max_sweeps: int, repeats: str = REPEATS[0], perseveration: Any = None
) -> Solver:
    """Check the solver's settings. Nothing is remembered unless there is a perseveration."""
    if backup not in BACKUPS:
        raise ValueError(unknown("backup", backup, BACKUPS))
    if repeats not in REPEATS:
        raise ValueError(unknown("value of repeats", repeats, REPEATS))
    if not isinstance(tolerance, Real) or not 0 < tolerance < np.inf:
        raise ValueError(f"tolerance must be a positive number, not {tolerance!r}")
    remembered = NOTHING if perseveration is None else REPEATS.index(repeats)
    return Solver(BACKUPS.index(backup), float(tolerance), as_count(max_sweeps, "max_sweeps", least=1), remembered)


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
    return as_weights(theta, "theta", "feature", tasks.feature_names, default=0.0)


def as_omega(omega: Weights, tasks: Tasks) -> Floats:
    """Check ω [..., option]; the default is ones."""
    weights = as_weights(omega, "omega", "option", tasks.option_names, default=1.0)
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


def as_perseveration(perseveration: ArrayLike | None) -> Floats:
    """Check κ [...]; the default is 0."""
    values = as_floats(0 if perseveration is None else perseveration, "perseveration")
    if len(bad := values[~np.isfinite(values)]):
        raise ValueError(f"perseveration must be finite, not {bad[0]}")
    return values


def as_lapse(lapse: ArrayLike | None) -> Floats:
    """Check ε [...]; the default is 0."""
    values = as_floats(0 if lapse is None else lapse, "lapse")
    if len(bad := values[~((values >= 0) & (values <= 1))]):
        raise ValueError(f"lapse must be a probability, not {bad[0]}")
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


def as_settings(
    tasks: Tasks,
    solver: Solver,
    theta: Weights,
    omega: Weights,
    beta: ArrayLike,
    perseveration: ArrayLike | None = None,
    lapse: ArrayLike | None = None,
    group: Ints | None = None,
) -> Floats:
    """Check the parameters, and join them as [..., group, parameter]; the group axis has length 1 if all is shared."""
    arrays = {"theta": as_theta(theta, tasks), "omega": as_omega(omega, tasks)}
    scalars = as_beta(beta, solver), as_perseveration(perseveration), as_lapse(lapse)
    arrays |= {name: values[..., None] for name, values in zip(SCALARS, scalars, strict=True)}
    try:
        leading = np.broadcast_shapes(*(array.shape[:-1] for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape[:-1]}" for name, array in arrays.items())
        raise ValueError(f"the leading axes do not broadcast: {shapes}") from None
    for name, array in arrays.items():
        if group is not None and array.ndim > 1:
            require_groups(array.shape[-2], name, group)
    settings = np.concatenate([np.broadcast_to(own, (*leading, own.shape[-1])) for own in arrays.values()], axis=-1)
    return np.ascontiguousarray(settings if group is not None and leading else settings[..., None, :])


def as_one_setting(settings: Floats, caller: str) -> Floats:
    """Refuse batch axes, for callers that take a single (θ, ω, β)."""
    if batch := settings.shape[:-2]:
        raise ValueError(f"{caller} takes one setting of theta, omega and beta, not a batch of shape {batch}")
    return settings


def unpacked(row: Floats, n_features: int) -> Setting:
    """Name the parts of one row of settings."""
    return Setting(row[:n_features], row[n_features : -len(SCALARS)], *row[-len(SCALARS) :].tolist())


def as_weights(given: Weights, argument: str, axis: str, labels: Labels, default: float) -> Floats:
    """Check a vector [..., label], given as numbers, by label, or as the names that are 1."""
    if given is None:
        return np.full(len(labels), default)
    if isinstance(given, pd.Series | pd.DataFrame | xr.DataArray):
        given = _in_order(xr.DataArray(given), argument, axis, labels)
    if isinstance(given, list | tuple) and all(isinstance(label, str) for label in given):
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
