"""Variables that have a row for each subject, where the subjects are independent given all the other variables."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from bihrl.inference.mcmc.steps.coordinates import ORDERED, REAL, Coordinates
from bihrl.inference.objective.density import GRAPH_LOCK, CompiledModel, Density, Point, as_plain, logp_without
from bihrl.model.distributions.observations import planners_of
from bihrl.model.support.arrays import Bools, Floats, Ints

_LEAST_MEMBERS = 2
_NUDGE = 0.1


class Population:
    """The variables `names`, whose first axis is the *member*: a subject, or any level of a column.

    A member's rows bear on its own groups alone. `member_of_group` is `size` for a group that is nobody's. `parents`
    are the entries of real variables that bear on priors alone.
    """

    def __init__(
        self, model: pm.Model, rvs: Sequence[Any], size: int, member_of_group: Ints, parents: Mapping[str, Ints]
    ) -> None:
        self.names = [str(model.rvs_to_values[rv].name) for rv in rvs]
        self.size = size
        self.member_of_group = member_of_group
        self._parents = parents
        by_member = sum(as_plain(term).reshape((size, -1)).sum(axis=1) for term in model.logp(list(rvs), sum=False))
        rest = logp_without(model, [*rvs, *planners_of(model)])
        self._log_priors = model.compile_fn(
            [by_member, rest], inputs=model.value_vars, point_fn=False, on_unused_input="ignore"
        )
        self._log_priors.trust_input = True

    def log_priors(self, point: Point) -> tuple[Floats, float]:
        """Return each member's log prior given the other variables, and the rest of the logp without the planner."""
        with GRAPH_LOCK:
            by_member, rest = self._log_priors(*point.values())
            return np.array(by_member, float), float(rest)

    def parents_by_item(self, name: str, point: Point) -> list[list[tuple[str, int]]]:
        """List, for each item of a binary variable, the (variable, entry) of the parents that change its prior odds."""
        n_items = point[name].size // self.size
        found: list[list[tuple[str, int]]] = [[] for _ in range(n_items)]
        for first in range(0, n_items, self.size):  # each member stands for another item
            items = np.arange(first, min(first + self.size, n_items))
            flipped = point[name].copy()
            flipped.reshape(self.size, n_items)[np.arange(len(items)), items] ^= 1
            before = self._log_odds(point, {name: flipped})
            for parent, entries in self._parents.items():
                for entry in entries.tolist():
                    nudged = point[parent].copy()
                    nudged.reshape(-1)[entry] += _NUDGE
                    after = self._log_odds(point | {parent: nudged}, {name: flipped})
                    for item in items[~np.isclose(after, before, equal_nan=True)[: len(items)]]:
                        found[item].append((parent, entry))
        return found

    def _log_odds(self, point: Point, rows: Point) -> Floats:
        with np.errstate(invalid="ignore"):
            return self.log_priors(point | rows)[0] - self.log_priors(point)[0]

    def log_likelihoods(self, point: Point, density: Density) -> Floats:
        """Return each member's log-likelihood, and then that of nobody's groups."""
        if not density.likelihoods:
            return np.zeros(self.size + 1)
        totals = density.by_group(density.likelihoods[0], density.graph(point)[1])
        return np.bincount(self.member_of_group, totals, self.size + 1)


def populations_of(
    model: pm.Model, names: Collection[str], graph: CompiledModel, probes: Iterable[Point]
) -> list[Population]:
    """Find the populations among the value variables `names`, by changing each entry of the points `probes`."""
    if len(planners_of(model)) != 1 or not graph.group_of_step[0].any():
        return []
    arguments = [given for rv in model.basic_RVs if rv not in planners_of(model) for given in rv.owner.inputs]
    has_children = set(ancestors([*model.potentials, *arguments]))
    points = list(probes)
    found: dict[tuple[int, bytes], list[Any]] = {}
    parents = {}
    for rv in model.free_RVs:
        name = str(model.rvs_to_values[rv].name)
        if name not in names:
            continue
        if rv in has_children and rv.dtype.startswith("float"):
            parents[name] = np.flatnonzero(~_groups_moved(name, graph, points).any(axis=1))
        elif rv not in has_children and _has_independent_rows(model, rv, points[0][name]):
            size = len(points[0][name])
            if (member_of_group := _owners(size, _groups_moved(name, graph, points))) is not None:
                found.setdefault((size, member_of_group.tobytes()), []).append(rv)
    return [
        Population(model, rvs, size, np.frombuffer(owners, np.int64), parents) for (size, owners), rvs in found.items()
    ]


def _has_independent_rows(model: pm.Model, rv: Any, value: np.ndarray) -> bool:
    """Say whether the prior has a term for each row. That of a joint distribution or a constraint has lost an axis."""
    if not value.ndim or len(value) < _LEAST_MEMBERS or not value.size:
        return False
    (term,) = model.logp([rv], sum=False)
    return bool(as_plain(term).ndim > 0)


def _groups_moved(name: str, graph: CompiledModel, points: Sequence[Point]) -> Bools:
    """Return [entry, group]: whose inputs each entry of a variable changes, at any of the points."""
    first = points[0][name]
    levels = REAL if first.dtype.kind == "f" else 2 if np.isin(first, (0, 1)).all() else ORDERED
    coordinates = Coordinates.of_variables({name: levels}, points[0])
    return np.logical_or.reduce([coordinates.groups_moved(point, graph) for point in points])


def _owners(size: int, groups_moved: Bools) -> Ints | None:
    """Return the row that bears on each group, or None unless every row has some groups to itself and no others."""
    by_row = groups_moved.reshape(size, len(groups_moved) // size, -1).any(axis=1)
    if not by_row.any(axis=1).all() or (by_row.sum(axis=0) > 1).any():
        return None
    return np.where(by_row.any(axis=0), by_row.argmax(axis=0), size).astype(np.int64)
