"""Predictions for an agent whose parameters are known."""

import warnings

import numpy as np
import pymc as pm
import xarray as xr

import bihrl


def posterior_of(**draws):
    arrays = {name: np.array(values, float)[None] for name, values in draws.items()}
    dims = {name: ["chain", "draw", *(f"{name}_{axis}" for axis in range(a.ndim - 2))] for name, a in arrays.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset({name: (dims[name], a) for name, a in arrays.items()})})


def predicted(mdp, options, trips, *arguments, agent, seed=0, **settings):
    """`agent` has the keywords of `HierarchicalPlanner`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the fit did not converge")  # it has one draw
        with pm.Model() as model:
            free = {"beta": pm.Flat("beta", shape=np.shape(agent["beta"]))}
            bihrl.HierarchicalPlanner("trips", mdp, options, observed=trips, **agent | free)
        return bihrl.predict(posterior_of(beta=[agent["beta"]]), model, *arguments, seed=seed, **settings)


def flows_of(prediction, scenario="study", name="flow", statistic="mean"):
    """By (state, next state), as text."""
    found = prediction[name].sel(scenario=scenario, statistic=statistic).to_dataframe()
    return found.groupby(["state", "next_state"])[name].sum().to_dict()


def as_matrix(flows, n_states):
    matrix = np.zeros((n_states, n_states))
    for (state, following), flow in flows.items():
        matrix[int(state), int(following)] = flow
    return matrix


def starting_in(*states, **names):
    return [bihrl.Trajectory([state], **names) for state in states]
