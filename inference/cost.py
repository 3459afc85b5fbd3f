"""How long a fit will take."""

import math
import time

import numpy as np
import pymc as pm

from bihrl.inference.chains import Sampler
from bihrl.inference.density import Density, likelihoods_of
from bihrl.inference.sampling import CHAINS, DRAWS
from bihrl.model.support.parallel import n_cores

_WARMING_DRAWS = 20
_TIMED_DRAWS = 20
_MOST_SECONDS = 2


def estimate_seconds(
    model: pm.Model, draws: int = DRAWS, tune: int | None = None, chains: int = CHAINS, cores: int | None = None
) -> tuple[float, float]:
    """Time the start of a chain; return the seconds for one draw, and for all that `sample` would make at that pace."""
    sampler = Sampler(model)
    rng = np.random.default_rng(0)
    density = Density(sampler.graph, likelihoods_of(model))
    tune = sampler.default_tune if tune is None else tune
    point = next(sampler.starts(density, rng))
    steps = sampler.local_steps(point, tune)  # the search for modes happens once, and would distort the pace
    # Chains spend their time at likely points, where planning is often much quicker than at the prior's wilder ones.
    for most in (_WARMING_DRAWS, _TIMED_DRAWS):
        began = time.perf_counter()
        made = 0
        while made < most and time.perf_counter() < began + _MOST_SECONDS:
            for step in steps:
                step.move(point, density, rng, tune=True)
            made += 1
    seconds_a_draw = (time.perf_counter() - began) / made
    return seconds_a_draw, seconds_a_draw * (tune + draws) * math.ceil(chains / (cores or n_cores()))
