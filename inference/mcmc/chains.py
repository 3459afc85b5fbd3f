"""A model compiled once, for any number of chains and data sets."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import find_rng_nodes, replace_rng_nodes, reseed_rngs
from pymc.util import get_default_varnames

from bihrl.inference.mcmc.chain_log import Chain, ChainLog, ChainState
from bihrl.inference.mcmc.coordinates import REAL
from bihrl.inference.mcmc.population_start import with_all_kinds, with_spread_members
from bihrl.inference.mcmc.populations import DependentMembersError
from bihrl.inference.mcmc.steps import random_walk, set_walk
from bihrl.inference.mcmc.steps.assignment import local_steps
from bihrl.inference.mcmc.steps.mode_jump import ModeJump
from bihrl.inference.mcmc.steps.step import Step, Tuning, sweep
from bihrl.inference.mcmc.structure import Structure
from bihrl.inference.mcmc.variables import is_binary
from bihrl.inference.objective.density import GRAPH_LOCK, UNCOMPILED, CompiledModel, Density, Likelihood, Point
from bihrl.inference.objective.uncompiled import BY_NUMPY
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.runtime.store import Store, current_store
from bihrl.model.support.errors import InputError

_MAX_START_TRIES = 100
_PRIOR_THINNING = 5
_SPREAD_DRAWS = 8
_PROBES = 100  # draws in which a transform must show that it is a constraint


class Sampler:
    """What chains need of a model. Threads may share it, and it can be sent to other machines.

    Every chain starts with the values of `start`, if it names any. Unless it `uses_metropolis`, its graph is seldom
    evaluated, and so is not compiled.
    """

    is_resumable = True  # whether its steps' proposals are plain data

    def __init__(self, model: pm.Model, start: Point | None = None, *, uses_metropolis: bool = True) -> None:
        self.start = start or {}
        self.graph = CompiledModel(model, None if uses_metropolis else BY_NUMPY)
        self._value_names = [var.name for var in model.value_vars]
        self.has_variables = bool(model.free_RVs)
        self._has_potentials = bool(model.potentials)
        self._has_transforms = any(model.rvs_to_transforms[rv] is not None for rv in model.free_RVs)
        self.default_tune = set_walk.TUNING_DRAWS if all(map(is_binary, model.free_RVs)) else random_walk.TUNING_DRAWS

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
        point = self.draw_prior(np.random.default_rng(0))
        self.structure = Structure(model, self.graph, point, has_members=uses_metropolis)
        self.reals = [name for name, levels in self.structure.levels.items() if levels == REAL]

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
        """Return a point that has a likelihood, with the values of `start`."""
        if self.start.keys() == set(self._value_names) and not np.isfinite(density(self.graph.own_copy(self.start))):
            raise InputError("the start has no likelihood: its rewards have no values, or planning did not converge")
        return next(_finite((self.graph.own_copy(self.draw_prior(rng) | self.start) for _ in count()), density))

    def start_of_chain(self, structure: Structure, density: Density, tune: int, rng: np.random.Generator) -> Point:
        """Return a `first_point` in which any population is spread out, and uses all its kinds."""
        point = self.first_point(density, rng)
        if own := [name for name in self.reals if name not in (*structure.shared, *self.start)]:
            point = with_spread_members(density, point, [self.draw_prior(rng) for _ in range(_SPREAD_DRAWS)], own)
        return with_all_kinds(rng, density, point, structure, tune, self.start)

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
        steps = local_steps(self.structure)
        proposals = [step.init(point) for step in steps]
        for number in count():
            tuning = Tuning.at(number, self.default_tune)
            point, proposals, _ = sweep(steps, rng, density, point, proposals, tuning)
            if not tuning and number % thin == 0:
                yield point

    def prior_points(self, density: Density, rng: np.random.Generator) -> Iterator[Point]:
        """Draw from the prior. As in a chain, a point whose `density` is not finite is passed over."""
        if self.has_plain_prior:
            return self.starts(density, rng)
        return _finite(self.walk_prior(rng, _PRIOR_THINNING), density)

    def steps(self, structure: Structure) -> list[Step[Any]]:
        """Return the steps of a draw: the local ones, and then the jumps between modes."""
        return [*local_steps(structure), ModeJump(structure, structure.levels, self.draw_prior)]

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
        tune = self.default_tune if tune is None else tune
        store = current_store() if self.is_resumable else None
        unused_rng = deepcopy(rng)
        try:
            return self._run(self.structure, likelihoods, draws, tune, rng, share, store)
        except DependentMembersError:  # so those draws are void, and the members must move one at a time
            plain = self.structure.without_populations()
            return self._run(plain, likelihoods, draws, tune, unused_rng, share, store and store.within("in-turn"))

    def _run(
        self,
        structure: Structure,
        likelihoods: Sequence[Likelihood],
        draws: int,
        tune: int,
        rng: np.random.Generator,
        share: float,
        store: Store | None,
    ) -> Chain:
        density = Density(self.graph, likelihoods)
        steps = self.steps(structure)

        def begin() -> ChainState:
            point = self.start_of_chain(structure, density, tune, rng)
            return ChainState(0, point, [step.init(point) for step in steps], rng)

        log = ChainLog(begin, density, store)
        n_made, point, proposals, rng = log.state
        checkpoint(share * n_made / (tune + draws))
        for number in range(n_made, tune + draws):
            point, proposals, stats = sweep(steps, rng, density, point, proposals, Tuning.at(number, tune))
            if number >= tune:
                scores = list(map(Likelihood.by_trajectory, likelihoods, self.graph(point)[1:]))
                log.add(Chain(self.values_at(point), scores, stats | log.failures()))
            log.save_if_due(ChainState(number + 1, point, proposals, rng))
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
