"""Where a chain starts in a model with a population, as a draw of the prior can be a trap."""

from collections.abc import Collection, Sequence

import numpy as np

from bihrl.inference.mcmc.steps.assignment import local_steps
from bihrl.inference.mcmc.steps.step import Tuning, sweep
from bihrl.inference.mcmc.structure import Structure
from bihrl.inference.objective.density import Density, Point
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.failures import failures_ignored

_FLAT_SHARE, _EVEN_SHARE = 1 / 10, 1 / 10  # the two stages' lengths, against that of tuning


def with_spread_members(density: Density, point: Point, others: Sequence[Point], names: Collection[str]) -> Point:
    """Deal out the rows of some variables from `others`, which are further draws of the prior.

    In any one draw the members' sd may be near 0. That is the neck of a funnel, where nothing can move.
    """
    spread = density.graph.own_copy(point)
    for name in names:
        for at, other in enumerate(others):
            spread[name][at :: len(others)] = other[name][at :: len(others)]
    return spread if np.isfinite(density.unreported(spread)) else point


def with_all_kinds(
    rng: np.random.Generator, density: Density, point: Point, structure: Structure, tune: int, stated: Collection[str]
) -> Point:
    """Sample with equal shares, at first with no member's indicator on.

    From the prior, one kind soon takes everybody. The others are then fitted to nobody, and so attract nobody. But a
    kind that is not needed empties easily. A start that the user `stated` is kept.
    """
    if structure.kinds is None:
        return point
    shares, assignment = structure.kinds
    sets = [name for name in structure.max_sizes if name not in structure.shared]
    if {shares, assignment, *sets} & set(stated):
        return point
    flat = point | {name: np.zeros_like(point[name]) for name in (shares, *sets)}
    flat[assignment] = rng.permutation(len(point[assignment])) % structure.levels[assignment]
    if not np.isfinite(density.unreported(flat := density.graph.own_copy(flat))):
        return point
    point = flat
    for held, share in [([shares, *sets], _FLAT_SHARE), ([shares], _EVEN_SHARE)]:
        steps = local_steps(structure, held)
        proposals = [step.init(point) for step in steps]
        for number in range(length := int(share * tune)):
            with failures_ignored():
                point, proposals, _ = sweep(steps, rng, density, point, proposals, Tuning(number, length))
            checkpoint(0)
    return point
