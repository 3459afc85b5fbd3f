"""Where a chain starts in a model with a population, as a draw of the prior can be a trap."""

from collections.abc import Collection

import numpy as np

from bihrl.inference.mcmc.coordinates import REAL
from bihrl.inference.mcmc.steps.assignment import local_steps
from bihrl.inference.mcmc.steps.step import Tuning, sweep
from bihrl.inference.mcmc.structure import Structure
from bihrl.inference.objective.density import Density, Point
from bihrl.model.runtime.parallel import checkpoint

_JITTER = 0.5  # on the unconstrained scale
_FLAT_SHARE, _EVEN_SHARE = 1 / 10, 1 / 10  # the two stages' lengths, against that of tuning


def population_start(
    rng: np.random.Generator, density: Density, point: Point, structure: Structure, tune: int, stated: Collection[str]
) -> Point:
    """Improve on a draw of the prior. A start that the user `stated` is kept."""
    return _with_all_kinds(rng, density, _jittered(rng, density, point, structure, stated), structure, tune, stated)


def _jittered(
    rng: np.random.Generator, density: Density, point: Point, structure: Structure, stated: Collection[str]
) -> Point:
    """Spread the members' real variables. Where their sd is near 0, in the neck of the funnel, nothing can move."""
    shared = structure.shared
    own = [name for name, levels in structure.levels.items() if levels == REAL and name not in (*shared, *stated)]
    spread = point | {name: point[name] + rng.normal(0, _JITTER, point[name].shape) for name in own}
    return spread if own and np.isfinite(density.unreported(spread := density.graph.own_copy(spread))) else point


def _with_all_kinds(
    rng: np.random.Generator, density: Density, point: Point, structure: Structure, tune: int, stated: Collection[str]
) -> Point:
    """Sample with equal shares, at first with no member's indicator on.

    From the prior, one kind soon takes everybody. The others are then fitted to nobody, and so attract nobody. But a
    kind that is not needed empties easily.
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
            point, proposals, _ = sweep(steps, rng, density, point, proposals, Tuning(number, length))
            checkpoint(0)
    return point
