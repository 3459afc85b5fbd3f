"""A model compiled once, for any number of chains and data sets."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import find_rng_nodes, replace_rng_nodes, reseed_rngs
from pymc.util import get_default_varnames

from bihrl.inference.mcmc.chain_log import Chain, ChainLog, ChainState
from bihrl.inference.mcmc.populations import populations_of
from bihrl.inference.mcmc.steps import random_walk, set_walk
from bihrl.inference.mcmc.steps.coordinates import ORDERED, REAL
from bihrl.inference.mcmc.steps.mode_jump import ModeJump
from bihrl.inference.mcmc.steps.population_walk import PopulationWalk
from bihrl.inference.mcmc.steps.random_walk import IntegerWalk, RandomWalk
from bihrl.inference.mcmc.steps.set_walk import SetWalk, is_binary, max_size_of
from bihrl.inference.objective.density import GRAPH_LOCK, UNCOMPILED, CompiledModel, Density, Likelihood, Point
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.errors import InputError

_MAX_START_TRIES = 100
_PRIOR_THINNING = 5
_PROBES = 100  # draws in which a transform must show that it is a constraint


class Sampler:
    """What chains need of a model. Threads may share it, and it can be sent to other machines.

    Every chain starts with the values of `start`, if it names any.
    """

    def __init__(
        self, model: pm.Model, start: Point | None = None, compile_kwargs: dict[str, Any] | None = None
    ) -> None:
        self.start = start or {}
        self.graph = CompiledModel(model, compile_kwargs)
        self._value_names = [var.name for var in model.value_vars]
        named = {rv: str(model.rvs_to_values[rv].name) for rv in model.free_RVs}
        self.sets = {name: max_size_of(rv) for rv, name in named.items() if is_binary(rv)}
        self.reals = [name for rv, name in named.items() if rv.dtype.startswith("float")]
        self.integers = {name: _n_categories(rv) for rv, name in named.items() if name not in {*self.sets, *self.reals}}
        self.has_variables = bool(named)
        self._has_potentials = bool(model.potentials)
        self._has_transforms = any(model.rvs_to_transforms[rv] is not None for rv in model.free_RVs)
        self.default_tune = random_walk.TUNING_DRAWS if self.reals or self.integers else set_walk.TUNING_DRAWS

        drawn = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies={},
            default_strategy="prior",
            return_transformed=True,
        )
        self._draw = pm.compile([], replace_rng_nodes(drawn), **UNCOMPILED)
        self._rngs = find_rng_nodes(self._draw.get_shared())
        shown = get_default_varnames(model.unobserved_value_vars, include_transformed=False)
        self.names = [str(var.name) for var in shown]
        self._show = pm.compile(model.value_vars, shown, on_unused_input="ignore", **UNCOMPILED)
        self.populations = populations_of(model, self._walked(), self.graph, self._probes())

    def _probes(self) -> Iterator[Point]:
        """Give points at which to see what each variable bears on. An indicator that is off may hide another."""
        rng = np.random.default_rng(0)
        yield self.draw_prior(rng)
        point = self.draw_prior(rng)
        yield point | {name: np.ones_like(point[name]) for name in self.sets}

    def _walked(self) -> list[str]:
        """Name the sets and the real variables that Metropolis moves."""
        return [*self.sets, *self.reals]

    def draw_prior(self, rng: np.random.Generator) -> Point:
        """Draw each variable from its own distribution. That is the prior only if it `has_plain_prior`."""
        with GRAPH_LOCK, np.errstate(invalid="ignore"):
            reseed_rngs(self._rngs, int(rng.integers(2**63)))
            return self.graph.own_copy(dict(zip(self._value_names, self._draw(), strict=True)))

    def values_at(self, point: Point) -> dict[str, np.ndarray]:
        """Return the variables that a result holds, on their own scales."""
        with GRAPH_LOCK:
            return dict(zip(self.names, map(np.array, self._show(*point.values())), strict=True))

    def starts(self, density: Density, rng: np.random.Generator) -> Iterator[Point]:
        """Give `draw_prior` points that have a finite logp, for as long as they are asked for."""
        return _finite((self.draw_prior(rng) for _ in count()), density)

    def first_point(self, density: Density, rng: np.random.Generator) -> Point:
        """Return where a chain starts."""
        if self.start.keys() == set(self._value_names) and not np.isfinite(density(self.graph.own_copy(self.start))):
            raise InputError("the start has no likelihood: its rewards have no values, or planning did not converge")
        return next(_finite((self.graph.own_copy(self.draw_prior(rng) | self.start) for _ in count()), density))

    @cached_property
    def has_constraints(self) -> bool:
        """Whether a transform, such as ``ordered``, rules out values that a variable's distribution gives."""
        rng = np.random.default_rng(0)
        points = (self.draw_prior(rng) for _ in range(_PROBES * self._has_transforms))
        return any(np.isnan(value).any() for point in points for value in point.values())

    @property
    def has_plain_prior(self) -> bool:
        """Whether the prior is just the variables' own distributions, with no potential or constraint on top."""
        return not (self._has_potentials or self.has_constraints)

    def walk_prior(self, rng: np.random.Generator, thin: int) -> Iterator[Point]:
        """Sample any prior by Metropolis, and give every `thin`-th point after tuning."""
        density = Density(self.graph, [])
        point = next(self.starts(density, rng))
        steps = self.local_steps(point, self.default_tune)
        for number in count(-self.default_tune):
            for step in steps:
                step.move(point, density, rng, tune=number < 0)
            if number >= 0 and number % thin == 0:
                yield self.graph.own_copy(point)

    def prior_points(self, density: Density, rng: np.random.Generator) -> Iterator[Point]:
        """Draw from the prior. As in a chain, a point whose `density` is not finite is passed over."""
        if self.has_plain_prior:
            return self.starts(density, rng)
        return _finite(self.walk_prior(rng, _PRIOR_THINNING), density)

    def steps(self, point: Point, tune: int) -> list[Any]:
        """Return fresh steps for a chain: the local ones, and then the jumps between modes."""
        levels = dict.fromkeys(self.sets, 2) | dict.fromkeys(self.reals, REAL)
        levels |= {name: n_categories or ORDERED for name, n_categories in self.integers.items()}
        return [*self.local_steps(point, tune), ModeJump(levels, tune, self.draw_prior)]

    def local_steps(self, point: Point, tune: int) -> list[Any]:
        """Return a fresh step for each kind of variable that the model has."""
        own = {name for population in self.populations for name in population.names}
        sets = {name: max_size for name, max_size in self.sets.items() if name not in own}
        reals = [name for name in self.reals if name not in own]
        by_member = [name for name in self.reals if name in own]
        return [
            *[PopulationWalk(population, self.sets, point, tune) for population in self.populations],
            *([SetWalk(sets, point)] if sets else []),
            *([RandomWalk(reals, by_member, point, self.graph, tune)] if reals else []),
            *([IntegerWalk(self.integers, point)] if self.integers else []),
        ]

    def chain(
        self,
        likelihoods: Sequence[Likelihood],
        draws: int,
        tune: int | None,
        rng: np.random.Generator,
        share: float = 1,
    ) -> Chain:
        """Run one chain from its own draw of the prior. It is this `share` of the current piece of work.

        It goes on from what the current store holds of it.
        """
        density = Density(self.graph, likelihoods)
        tune = self.default_tune if tune is None else tune
        point = self.first_point(density, rng)
        scorers = [likelihood.scorer for likelihood in likelihoods]
        log = ChainLog(ChainState(0, point, self.steps(point, tune), rng), density, [self, *scorers])
        n_made, point, steps, rng = log.state
        checkpoint(share * n_made / (tune + draws))
        for number in range(n_made, tune + draws):
            step_stats: dict[str, Any] = {}
            for step in steps:
                step_stats |= step.move(point, density, rng, tune=number < tune)
            if number >= tune:
                scores = list(map(Likelihood.by_trajectory, likelihoods, self.graph(point)[1:]))
                log.add(Chain(self.values_at(point), scores, step_stats | log.failures()))
            log.save_if_due(number + 1)
            checkpoint(share / (tune + draws))
        return log.whole()


def _finite(points: Iterator[Point], density: Density) -> Iterator[Point]:
    misses = 0
    for point in points:
        # A NaN is where a transform is undefined, and no failure of the likelihood's.
        if not any(np.isnan(value).any() for value in point.values()) and np.isfinite(density(point)):
            misses = 0
            yield point
            continue
        misses += 1
        if misses == _MAX_START_TRIES:
            raise InputError(
                f"none of {_MAX_START_TRIES} draws from the prior has a likelihood: either beta or omega was negative, "
                "or the rewards had no values, or soft value iteration did not converge. Narrow the prior, or give a "
                "start"
            )


def _n_categories(rv: Any) -> int | None:
    is_categorical = isinstance(rv.owner.op, pm.Categorical)
    return int(rv.owner.op.dist_params(rv.owner)[0].shape[-1].eval(**UNCOMPILED)) if is_categorical else None
