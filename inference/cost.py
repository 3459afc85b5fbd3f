"""How long a fit will take."""

import math
import time
import timeit
from functools import partial

import numpy as np
import pymc as pm

from bihrl.inference.policy_walk import PolicyWalk, default_proposals
from bihrl.inference.random_walk import SWEEPS_PER_DRAW, TUNING_DRAWS
from bihrl.inference.sampling import CHAINS, DRAWS, UNCOMPILED, default_cores, is_binary, points_from_prior

_SEARCH_POINTS, _SEARCH_SECONDS, _TIMED_POINTS = 100, 3, 5


def estimate_seconds(
    model: pm.Model, draws: int = DRAWS, tune: int | None = None, chains: int = CHAINS, cores: int | None = None
) -> tuple[float, float]:
    """Return the seconds for one evaluation, and for all that `sample` would make if it met no point twice."""
    scored, deadline = [], time.perf_counter() + _SEARCH_SECONDS
    for point_and_logp in points_from_prior(model, np.random.default_rng(0)):
        scored.append(point_and_logp)
        if len(scored) == _SEARCH_POINTS or time.perf_counter() > deadline:
            break
    # Chains spend their time at likely points, where planning is often much quicker than at the prior's wilder ones.
    points = [point for point, _ in sorted(scored, key=lambda own: -own[1])[:_TIMED_POINTS]]
    likelihood = model.compile_fn(model.observedlogp, inputs=model.value_vars, on_unused_input="ignore", **UNCOMPILED)
    times = [timeit.timeit(partial(likelihood, point), number=1) for point in points]

    per_draw = 0
    for rv in model.free_RVs:
        *sets, n_items = np.atleast_1d(points[0][model.rvs_to_values[rv].name]).shape
        per_set = default_proposals(n_items) if is_binary(rv) else SWEEPS_PER_DRAW * n_items
        per_draw += math.prod(sets) * per_set
    if tune is None:
        tune = PolicyWalk.default_tune_steps if all(map(is_binary, model.free_RVs)) else TUNING_DRAWS
    rounds = math.ceil(chains / (cores or default_cores(chains)))
    evaluation = float(np.median(times))
    return evaluation, evaluation * (
        rounds * (tune + draws) * per_draw + chains * draws
    )  # the last: the log-likelihood
