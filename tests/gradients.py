"""The Op's gradient, beside central differences of the likelihood."""

import numpy as np
import pymc as pm

import bihrl


def slopes_and_differences(mdp, options, walks, point, mode="FAST_COMPILE", **fixed):
    weights = np.linspace(0.5, 2, len(walks))
    with pm.Model() as model:
        free = {name: pm.Flat(name, shape=np.shape(value)) for name, value in point.items()}
        planner = bihrl.HierarchicalPlanner("walks", mdp, options, **free, **fixed, observed=walks, tolerance=1e-12)
    (pointwise,) = model.logp(planner, sum=False)
    slopes = pm.pytensorf.gradient(pointwise @ weights, model.value_vars)
    found = model.compile_fn(slopes, inputs=model.value_vars, mode=mode)(point)

    def score(name, index, shift):
        moved = np.array(point[name], float)
        moved[index] += shift
        return bihrl.log_likelihood(mdp, options, walks, **point | {name: moved}, **fixed, tolerance=1e-12) @ weights

    entries = [(name, index) for name, value in point.items() for index in np.ndindex(np.shape(value))]
    return found, [(score(*entry, 1e-5) - score(*entry, -1e-5)) / 2e-5 for entry in entries]
