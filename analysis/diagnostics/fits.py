"""What every analysis checks first: that a fit is of these data, and that it converged."""

import warnings
from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bihrl.analysis.diagnostics.convergence import diagnose
from bihrl.inference.results.draws import group
from bihrl.inference.results.records import labelled_trajectories
from bihrl.model.distributions.observations import observation_of, planners_of
from bihrl.model.kernels.rows import ABSENT, ACTION, FIELDS, STATE, TRAJECTORY
from bihrl.model.support.errors import InputError
from bihrl.model.support.failures import ConvergenceWarning


def require_fit_of(idata: xr.DataTree, model: pm.Model) -> None:
    """Refuse a fit of other trajectories than the model's, and warn of one that did not converge."""
    if not have_same_data([idata, model]):
        raise InputError("this is a fit of other trajectories than the model observes; fit the model again")
    warn_unless_converged(idata, "the fit")


def warn_unless_converged(idata: xr.DataTree, name: str) -> None:
    """Say, before any finding, that it may be wrong."""
    if caveat := caveat_on(idata, name):
        warnings.warn(caveat, ConvergenceWarning, stacklevel=4)


def caveat_on(idata: xr.DataTree, name: str) -> str:
    """Return that warning's text, which is empty for a fit that converged."""
    problems = diagnose(idata).problems
    return f"{name} did not converge, so what follows may be wrong: {'; '.join(problems)}" if problems else ""


def have_same_data(several: Iterable[pm.Model | xr.DataTree]) -> bool:
    """Say whether models and fits agree on all that each two of them record of their trajectories."""
    pairs = combinations(map(_record_of, several), 2)
    return all(
        np.array_equal(first[key], second[key]) for first, second in pairs for key in first.keys() & second.keys()
    )


def _record_of(given: pm.Model | xr.DataTree) -> dict[str, Any]:
    """Return the labels, which a fit of bihrl's has, or the numbers, which one of PyMC's has, or a model's both."""
    if isinstance(given, pm.Model):
        if len(planners_of(given)) != 1:
            return {}
        observation = observation_of(given, planners_of(given)[0])
        return _from_labels(labelled_trajectories(observation.trajectories)) | _from_rows(observation.encoded.rows)
    observed = group(given, "observed_data")
    if {"state", "action", "length"} <= observed.keys():
        return _from_labels(observed)
    tables = [table for table in observed.values() if table.shape[1:] == (len(FIELDS),) and table.dtype.kind == "i"]
    return _from_rows(tables[0].to_numpy()) if len(tables) == 1 else {}


def _from_labels(observed: xr.Dataset) -> dict[str, Any]:
    states, actions = (observed[name].to_numpy().astype(str) for name in ("state", "action"))
    return {"states": states, "actions": actions, "lengths": observed["length"].to_numpy(), "has_action": actions != ""}


def _from_rows(rows: np.ndarray) -> dict[str, Any]:
    rows = rows[rows[:, TRAJECTORY] != ABSENT]
    # Worlds may number the same states differently, so only the pattern of their returns is compared.
    _, first, kind = np.unique(rows[:, STATE], return_index=True, return_inverse=True)
    return {
        "pattern": first[kind],
        "lengths": np.bincount(rows[:, TRAJECTORY]),
        "has_action": rows[:, ACTION] != ABSENT,
    }
