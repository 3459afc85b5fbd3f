"""Where a chain starts in a model with kinds.

From a draw of the prior, one kind soon takes everybody. The others are then fitted to nobody, and so attract nobody.
But a kind that is not needed empties easily. So a chain begins with all kinds in use, and lets their skills grow.
"""

from collections.abc import Collection

import numpy as np

from bihrl.inference.mcmc.steps.assignment import local_steps
from bihrl.inference.mcmc.steps.step import Tuning, sweep
from bihrl.inference.mcmc.structure import Structure
from bihrl.inference.objective.density import Density, Point
from bihrl.model.runtime.parallel import checkpoint

_FLAT_SHARE, _EVEN_SHARE = 1 / 15, 1 / 8  # the two stages' lengths, against that of tuning


def mixture_start(
    rng: np.random.Generator, density: Density, point: Point, structure: Structure, tune: int, stated: Collection[str]
) -> Point:
    """Sample with equal shares, at first with no member's indicator on. A start that the user `stated` is kept."""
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
        for number in range(int(share * tune)):
            point, proposals, _ = sweep(steps, rng, density, point, proposals, Tuning(number, tune))
            checkpoint(0)
    return point
