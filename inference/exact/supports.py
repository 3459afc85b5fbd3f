"""The points of a finite prior."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from bihrl.inference.mcmc.variables import levels_of, max_size_of
from bihrl.inference.objective.density import CompiledModel, Point
from bihrl.model.distributions.tensors import shape_of
from bihrl.model.support.errors import InputError


class Support(NamedTuple):
    """A variable's values: each of its parts is a set of at most `max_size` items, or one of `levels`."""

    shape: tuple[int, ...]
    max_size: int | None
    levels: Sequence[int]

    @property
    def n_points(self) -> int:
        """How many values it has."""
        if self.max_size is None:
            return len(self.levels) ** math.prod(self.shape)
        return sum(math.comb(self.shape[-1], size) for size in range(self.max_size + 1)) ** math.prod(self.shape[:-1])

    def listed(self) -> np.ndarray:
        """Return [point, ...], in the smallest type that holds them."""
        if self.max_size is None:
            parts = np.array(self.levels, np.int8 if max(map(abs, self.levels)) < 128 else np.int64)
        else:
            sets = [items for size in range(self.max_size + 1) for items in combinations(range(self.shape[-1]), size)]
            parts = np.zeros((len(sets), self.shape[-1]), np.int8)
            parts[np.repeat(np.arange(len(sets)), list(map(len, sets))), [item for items in sets for item in items]] = 1
        n_parts = math.prod(self.shape[: len(self.shape) - (parts.ndim - 1)])
        digits = np.arange(self.n_points)[:, None] // len(parts) ** np.arange(n_parts) % len(parts)
        return parts[digits].reshape(self.n_points, *self.shape)


def support_of(rv: Any) -> Support:
    """Describe a free variable's values, or raise ``ValueError`` if they cannot be listed."""
    if levels := levels_of(rv):
        return Support(shape_of(rv), max_size_of(rv), levels)
    raise InputError(
        f"{rv.name} has no finite list of values to enumerate; fix it, make it Categorical on a grid, or sample"
    )


def combinations_of(supports: dict[str, Support]) -> dict[str, np.ndarray]:
    """Return each variable's values, [point, ...]."""
    sizes = [support.n_points for support in supports.values()]
    places = np.unravel_index(np.arange(math.prod(sizes)), sizes)
    return {name: support.listed()[place] for (name, support), place in zip(supports.items(), places, strict=True)}


def each_of(points: dict[str, np.ndarray], graph: CompiledModel) -> Iterator[Point]:
    """Give the points of a table [point, ...] one by one."""
    for values in zip(*points.values(), strict=True):
        yield graph.own_copy(dict(zip(points, values, strict=True)))
