"""What a result records beside its draws: the labelled data, and how it was made."""

import json
import platform
from importlib.metadata import version
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bihrl.inference.results.worlds import drawable_worlds
from bihrl.model.agents.inputs import STEP_LOGP
from bihrl.model.data.trajectories import Trajectory, distinct_ids
from bihrl.model.distributions.observations import Observation, observation_of, planners_of

HAS_STEP_TIMES = "has_step_times"  # an attribute of a log-likelihood that is of more than the choices
HAS_OPTIONS = "has_options"  # another
_PACKAGES = ("bihrl", "pymc", "pytensor", "arviz", "numba", "numpy", "scipy", "xarray")


def provenance(seed: int) -> dict[str, Any]:
    """Return the attributes that say how to make the same draws again."""
    versions = {"python": platform.python_version()} | {package: version(package) for package in _PACKAGES}
    return {"seed": seed, "versions": json.dumps(versions)}


def label_observations(idata: xr.DataTree, model: pm.Model) -> None:
    """Index the log-likelihood by trajectory, and replace each planner's table of numbers by its labels."""
    log_likelihood = idata["log_likelihood"].to_dataset()
    observed = idata["observed_data"].to_dataset()
    for rv in planners_of(model):
        observation = observation_of(model, rv)
        prefix = f"{rv.name}_" if len(model.observed_RVs) > 1 else ""
        groups = data_groups(observation)
        data = groups.pop("observed_data")
        data = data.rename({name: f"{prefix}{name}" for name in {*data.variables, *data.dims}})
        observed = observed.drop_dims(observed[rv.name].dims).merge(data)
        observed.attrs |= {f"{prefix}{name}": value for name, value in data.attrs.items()}
        axis = f"{prefix}trajectory"
        log_likelihood = log_likelihood.rename({log_likelihood[rv.name].dims[-1]: axis}).assign_coords(
            {axis: data[axis]}
        )
        log_likelihood.attrs[HAS_OPTIONS] = int(observation.has_options)
        if STEP_LOGP in observation.process.shapes:
            log_likelihood.attrs[HAS_STEP_TIMES] = 1
        for name, world in groups.items():
            idata[f"{prefix}{name}"] = world
    idata["log_likelihood"] = log_likelihood
    idata["observed_data"] = observed


def data_groups(observation: Observation) -> dict[str, xr.Dataset]:
    """Return the groups of a result that need no sampling."""
    worlds = {f"world_{number}": world for number, world in enumerate(drawable_worlds(observation))}
    return {
        "observed_data": labelled_trajectories(observation.trajectories).assign_attrs(observation.left_out)
    } | worlds


def labelled_trajectories(trajectories: tuple[Trajectory, ...]) -> xr.Dataset:
    """Lay trajectories end to end: `length` counts each one's rows, and a row with no action holds empty text."""

    def text(labels: Any) -> np.ndarray:
        return np.array(["" if label is None else str(label) for label in labels], dtype=object)

    actions = [
        (*(trajectory.actions or ()), *[None] * len(trajectory.states))[: len(trajectory.states)]
        for trajectory in trajectories
    ]
    data = xr.Dataset(
        {
            "state": ("row", text(state for trajectory in trajectories for state in trajectory.states)),
            "action": ("row", text(action for taken in actions for action in taken)),
            "length": ("trajectory", np.array([len(trajectory.states) for trajectory in trajectories], np.int64)),
        },
        {"trajectory": distinct_ids(trajectories)},
    )
    for field in ("id", "subject", "task", "goal"):
        data[field] = ("trajectory", text(getattr(trajectory, field) for trajectory in trajectories))
    by_row = {
        name for trajectory in trajectories for name, value in trajectory.extra.items() if isinstance(value, tuple)
    }
    extra_names = dict.fromkeys(name for trajectory in trajectories for name in trajectory.extra)
    if columns := [name for name in extra_names if name not in by_row]:
        cells = [text(trajectory.extra.get(name) for name in columns) for trajectory in trajectories]
        data["extra"] = xr.DataArray(np.array(cells), {"column": columns}, ("trajectory", "column"))
    return data
