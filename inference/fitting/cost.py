"""How long a fit will take."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import count

import numpy as np
import pymc as pm

from bihrl.inference.fitting.methods import HMC, NUTS, Fitter, Lengths, Start
from bihrl.inference.mcmc.chains import Sampler
from bihrl.inference.mcmc.nuts import GradientSampler
from bihrl.inference.mcmc.steps.assignment import local_steps
from bihrl.inference.mcmc.steps.step import Tuning, sweep
from bihrl.inference.objective.density import Density, Likelihood, Point, likelihoods_of
from bihrl.inference.objective.gradient import ModelObjective
from bihrl.model.runtime.parallel import n_cores

_WARMING_DRAWS = 20
_TIMED_DRAWS = 20
_MOST_SECONDS = 2
_MOST_SECONDS_A_DRAW = 3
_GRADIENTS_TO_MODE = 40  # and three for each variable, or under HMC one
_GRADIENTS_A_PATH = 5  # of HMC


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
        seconds_a_draw = _metropolis_pace(sampler, density.likelihoods, point, tune, rng)
        return seconds_a_draw, seconds_a_draw * (tune + draws) * turns

    objective = ModelObjective(density, sampler.pullback, point)
    size = len(objective.position)
    seconds_a_gradient = _pace(lambda: objective(objective.position * (1 + 1e-9 * rng.normal(size=size))))
    # A value alone takes about half as long, and a path of NUTS grows with the fourth root of the dimension.
    seconds_a_draw = seconds_a_gradient * {NUTS: 4 * size**0.25, HMC: _GRADIENTS_A_PATH}.get(fitter.method, 0.5)
    to_mode = _GRADIENTS_TO_MODE + size * (1 if fitter.method == HMC else 3)
    return seconds_a_draw, seconds_a_gradient * to_mode + seconds_a_draw * (tune + draws) * turns


class _CountingDensity(Density):
    """Counts its evaluations, and gives up at a `deadline`."""

    n_calls = 0
    deadline = math.inf

    def __call__(self, point: Point) -> float:
        if time.perf_counter() > self.deadline:
            raise TimeoutError
        self.n_calls += 1
        return super().__call__(point)


def _metropolis_pace(
    sampler: Sampler, likelihoods: Sequence[Likelihood], point: Point, tune: int, rng: np.random.Generator
) -> float:
    """Return the seconds for a draw. If one draw is too long to wait for, the part that was made stands for it."""
    steps = local_steps(sampler.structure)  # the search for modes happens once, and would distort the pace
    proposals = [step.init(point) for step in steps]
    numbers = count()

    def draw(density: Density) -> None:
        nonlocal point, proposals
        point, proposals, _ = sweep(steps, rng, density, point, proposals, Tuning(next(numbers), tune))

    density = _CountingDensity(sampler.graph, likelihoods)
    density.deadline = time.perf_counter() + _MOST_SECONDS_A_DRAW
    try:
        draw(density)
    except TimeoutError:
        prior = _CountingDensity(sampler.graph, [])
        draw(prior)
        return _MOST_SECONDS_A_DRAW * prior.n_calls / max(density.n_calls, 1)
    density.deadline = math.inf
    return _pace(lambda: draw(density))


def _pace(work: Callable[[], object]) -> float:
    """Time the second of two spells. Chains soon reach likely points, where planning is often much quicker."""
    for most in (_WARMING_DRAWS, _TIMED_DRAWS):
        began = time.perf_counter()
        made = 0
        while made < most and time.perf_counter() < began + _MOST_SECONDS:
            work()
            made += 1
    return (time.perf_counter() - began) / made
