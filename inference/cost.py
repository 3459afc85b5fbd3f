"""How long a fit will take."""

import math
import time
from collections.abc import Callable

import numpy as np
import pymc as pm

from bihrl.inference.density import Density, likelihoods_of
from bihrl.inference.gradient import Surface
from bihrl.inference.methods import LAPLACE, Fitter, Lengths, Start
from bihrl.inference.nuts import GradientSampler
from bihrl.model.support.parallel import n_cores

_WARMING_DRAWS = 20
_TIMED_DRAWS = 20
_MOST_SECONDS = 2
_GRADIENTS_TO_MODE = 40  # and three for each variable


def estimate_seconds(
    model: pm.Model, method: str, start: Start, lengths: Lengths, cores: int | None = None
) -> tuple[float, float]:
    """Time the start of a chain; return the seconds for one draw, and for a whole fit at that pace."""
    fitter = Fitter(model, method, start)
    sampler = fitter.sampler
    rng = np.random.default_rng(0)
    density = Density(sampler.graph, likelihoods_of(model))
    draws, tune = fitter.draws_and_tune(lengths)
    point = sampler.first_point(density, rng)
    turns = math.ceil(lengths.chains / (cores or n_cores()))
    if not isinstance(sampler, GradientSampler):
        steps = sampler.local_steps(point, tune)  # the search for modes happens once, and would distort the pace
        seconds_a_draw = _pace(lambda: [step.move(point, density, rng, tune=True) for step in steps])
        return seconds_a_draw, seconds_a_draw * (tune + draws) * turns

    surface = Surface(density, sampler.pullback, point)
    size = len(surface.position)
    seconds_a_gradient = _pace(lambda: surface(surface.position * (1 + 1e-9 * rng.normal(size=size))))
    # A value alone takes about half as long, and a path of NUTS grows with the fourth root of the dimension.
    seconds_a_draw = seconds_a_gradient * (0.5 if fitter.method == LAPLACE else 4 * size**0.25)
    return seconds_a_draw, seconds_a_gradient * (_GRADIENTS_TO_MODE + 3 * size) + seconds_a_draw * (
        tune + draws
    ) * turns


def _pace(work: Callable[[], object]) -> float:
    """Time the second of two spells. Chains soon reach likely points, where planning is often much quicker."""
    for most in (_WARMING_DRAWS, _TIMED_DRAWS):
        began = time.perf_counter()
        made = 0
        while made < most and time.perf_counter() < began + _MOST_SECONDS:
            work()
            made += 1
    return (time.perf_counter() - began) / made
