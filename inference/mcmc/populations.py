"""Variables that have a row for each subject, where the subjects are independent given all the other variables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from bihrl.inference.mcmc.coordinates import NUDGE, REAL, Coordinates, replaced
from bihrl.inference.mcmc.variables import is_binary, is_real, levels_of
from bihrl.inference.objective.density import GRAPH_LOCK, UNCOMPILED, CompiledModel, Density, Point, logp_without
from bihrl.model.distributions.observations import planners_of
from bihrl.model.distributions.tensors import as_plain
from bihrl.model.support.arrays import Bools, Floats, Ints, starts_of
from bihrl.model.support.failures import report_failure

_LEAST_MEMBERS = 2
_MOST_LEVELS = 32  # a member's move proposes any of them alike
_MOST_CYCLED_PROBES = 8
_ROUNDING = 1e-6  # nats


class DependentMembersError(Exception):
    """One member's move changed another's density, which it did not where the model was probed."""


class Population:
    """The variables `names`, whose first axis is the *member*: a subject, or any level of a column.

    A member's entries of them all are its *row*. That bears on the member's own prior and groups alone.

    Attributes
    ----------
    member_of_group : array, shape (group,)
        It is `size` for a group that is nobody's.
    index : array, shape (member, column)
        Each entry's place among the `coordinates`.
    lowest, n_levels : arrays, shape (column,)
        The values of a discrete column. A real one has `REAL` levels.
    """

    def __init__(self, model: pm.Model, rvs: Sequence[Any], member_of_group: Ints, point: Point) -> None:
        self.names = [_value_name(model, rv) for rv in rvs]
        self.size = len(point[self.names[0]])
        self.member_of_group = member_of_group
        levels = [levels_of(rv) or range(REAL) for rv in rvs]
        self.coordinates = Coordinates.of_variables(dict(zip(self.names, map(len, levels), strict=True)), point)
        places = [np.r_[span].reshape(self.size, -1) for _, span in self.coordinates.parts.values()]
        self.index = np.column_stack(places)
        bounds = starts_of(np.array([each.shape[1] for each in places])).tolist()
        self._columns = dict(zip(self.names, map(slice, bounds, bounds[1:]), strict=True))
        self.n_levels = self.coordinates.levels[self.index[0]]
        self.lowest = np.repeat([each.start for each in levels], [each.shape[1] for each in places])
        rest = logp_without(model, [*rvs, *planners_of(model)])
        self._log_priors = _compiled(model, [_logp_by_row(model, rvs, self.size), rest])
        self._log_priors.trust_input = True

    def columns_of(self, names: Iterable[str]) -> Bools:
        """Mark the columns of some variables."""
        return self.coordinates.belong_to(names)[self.index[0]]

    def read(self, point: Point) -> Floats:
        """Return the rows, [member, column]."""
        rows = np.empty(self.index.shape)
        for name, columns in self._columns.items():  # slices, unlike `index`, keep the GIL
            rows[:, columns] = point[name].reshape(self.size, -1)
        return rows

    def values_of(self, rows: Floats, point: Point) -> Point:
        """Return the population's own variables with these rows, in the shapes and types of `point`."""
        return {
            name: rows[:, columns].astype(point[name].dtype, order="C").reshape(point[name].shape)
            for name, columns in self._columns.items()
        }

    def stepped(self, rows: Floats, steps: Ints) -> Floats:
        """Move discrete entries on by some levels, round and round, and real ones by some nudges."""
        cycled = self.lowest + (rows - self.lowest + steps) % np.maximum(self.n_levels, 1)
        return np.where(self.n_levels == REAL, rows + NUDGE * steps, cycled)

    def log_priors(self, point: Point) -> tuple[Floats, float]:
        """Return each member's log prior given the other variables, and the rest of the logp without the planner."""
        with GRAPH_LOCK:
            by_member, rest = self._log_priors(*point.values())
            return np.array(by_member, float), float(rest)

    def log_likelihoods(self, density: Density, point: Point) -> Floats:
        """Return each member's log-likelihood, and then that of nobody's groups. It is NaN where planning failed."""
        if not density.likelihoods:
            return np.zeros(self.size + 1)
        return np.bincount(self.member_of_group, density.by_group(point), self.size + 1)

    def reported_log_likelihoods(self, density: Density, point: Point) -> Floats:
        """Return each member's log-likelihood. A NaN is reported, and becomes −inf."""
        found = self.log_likelihoods(density, point)[:-1]
        for member in np.flatnonzero(np.isnan(found)):
            report_failure()
            found[member] = -np.inf
        return found

    def log_densities(self, density: Density, point: Point) -> Floats:
        """Return each member's log density, given all the other variables."""
        return self.log_priors(point)[0] + self.reported_log_likelihoods(density, point)

    def require_independence(self, density: Density, point: Point, expected: Floats) -> None:
        """Check that members who moved at once have the log densities that each would have had by moving alone."""
        if abs(self.log_densities(density, point) - expected).max() > _ROUNDING:
            raise DependentMembersError

    def parents_by_column(self, candidates: Coordinates, probes: Sequence[Point]) -> Bools:
        """Return [column, candidate]: which real coordinates change the prior odds of each column's values."""
        n_columns = len(self.n_levels)
        found = np.zeros((n_columns, len(candidates)), bool)
        for point in probes:
            position = candidates.read(point)
            for first in range(0, n_columns, self.size):
                column = (first + np.arange(self.size)) % n_columns  # each member stands for one
                changed = self.values_of(self.stepped(self.read(point), column[:, None] == range(n_columns)), point)
                before = self._log_odds(point, changed)
                for axis in range(len(candidates)):
                    nudged = candidates.write(replaced(position, axis, position[axis] + NUDGE), point)
                    found[column[abs(self._log_odds(nudged, changed) - before) > 1e-9], axis] = True
        return found

    def _log_odds(self, point: Point, changed: Point) -> Floats:
        with np.errstate(invalid="ignore"):
            odds = self.log_priors(point | changed)[0] - self.log_priors(point)[0]
        return np.where(np.isfinite(odds), odds, np.nan)


def probes_from(model: pm.Model, drawn: Point) -> list[Point]:
    """Return points at which to see what each variable bears on. One value may hide another, as a kind's does."""
    levels = {_value_name(model, rv): each for rv in model.free_RVs if (each := levels_of(rv))}
    sets = [_value_name(model, rv) for rv in model.free_RVs if is_binary(rv)]
    probes = [drawn, drawn | {name: np.ones_like(drawn[name]) for name in sets}]
    for shift in range(min(max(map(len, levels.values()), default=0), _MOST_CYCLED_PROBES)):
        probes.append(dict(drawn))
        for name, each in levels.items():
            row = np.indices(drawn[name].shape)[0] if drawn[name].ndim else 0
            probes[-1][name] = np.array(each.start + (row + shift) % len(each), drawn[name].dtype)
    return probes


def populations_of(model: pm.Model, graph: CompiledModel, probes: Sequence[Point]) -> list[Population]:
    """Find a model's populations, by changing rows of each variable at the points `probes`."""
    planners = planners_of(model)
    if len(planners) != 1 or not len(graph.changed_groups(probes[0], probes[0])):
        return []
    found: dict[tuple[int, bytes], list[Any]] = {}  # by their size, and the member of each group
    for rv in reversed(model.free_RVs):  # so that each comes after those whose priors depend on it
        name = _value_name(model, rv)
        if not _has_rows(model, rv, probes[0][name]):
            continue
        size = len(probes[0][name])
        children = [term for term in [*model.basic_RVs, *model.potentials] if rv in parents_of(model, term)]
        children = [term for term in children if term not in planners]
        homes = [key for key, rvs in found.items() if key[0] == size and set(children) <= set(rvs)]
        if children and not homes:
            continue
        owners_of = partial(_owners, name, levels_of(rv), probes)
        if (owners := owners_of(graph.changed_groups)) is None:
            continue
        if not children:
            if np.isin(np.arange(size), owners).all():
                found.setdefault((size, owners.tobytes()), []).insert(0, rv)
            continue
        terms = _compiled(model, _logp_by_row(model, children, size), **UNCOMPILED)
        of_priors = owners_of(partial(_changed_terms, terms))
        if _agree(of_priors, np.arange(size), size) and _agree(owners, np.frombuffer(homes[0][1], np.int64), size):
            found[homes[0]].insert(0, rv)
    return [Population(model, rvs, np.frombuffer(key[1], np.int64), probes[0]) for key, rvs in found.items()]


def parents_of(model: pm.Model, term: Any) -> set[Any]:
    """Return the random variables that a variable's distribution, or a potential, depends on directly."""
    return set(ancestors(term.owner.inputs if term.owner else [], model.basic_RVs)) & set(model.basic_RVs)


def _has_rows(model: pm.Model, rv: Any, value: np.ndarray) -> bool:
    """Say whether the prior has a term for each row. That of a joint distribution or a constraint has lost an axis."""
    if not value.ndim or len(value) < _LEAST_MEMBERS or not value.size:
        return False
    if not is_real(rv) and not 1 < len(levels_of(rv) or ()) <= _MOST_LEVELS:
        return False
    (term,) = model.logp([rv], sum=False)
    return bool(as_plain(term).ndim > 0)


def _owners(
    name: str, levels: range | None, probes: Sequence[Point], changed: Callable[[Point, Point], Bools]
) -> Ints | None:
    """Return the row of a variable on which each output depends, or the number of rows for none.

    It is None if an output depends on two. The rows are changed in halves, by each bit of their numbers, so that 5,000
    take 26 evaluations.
    """
    size = len(probes[0][name])
    bits = 1 << np.arange((size - 1).bit_length())
    is_set = (np.arange(size) & bits[:, None]) > 0
    halves = [*is_set, *~is_set]
    moved = [[changed(point, other) for other in _with_changed(name, levels, point, halves)] for point in probes]
    by_set, by_clear = np.split(np.any(moved, axis=0), 2)
    if (by_set & by_clear).any():
        return None
    return np.where((by_set | by_clear).any(axis=0), bits @ by_set, size).astype(np.int64)


def _with_changed(name: str, levels: range | None, point: Point, row_sets: Sequence[Bools]) -> Iterator[Point]:
    value = point[name]
    if levels:
        other = levels.start + (value - levels.start + 1) % len(levels)
    else:
        other = value + NUDGE * np.random.default_rng(0).uniform(1, 2, value.shape)  # unlike, so that none cancel
    for rows in row_sets:
        changed = value.copy()
        changed[rows] = other[rows]
        yield point | {name: changed}


def _changed_terms(terms: Any, point: Point, other: Point) -> Bools:
    with np.errstate(all="ignore"):
        return ~np.isclose(terms(*point.values()), terms(*other.values()), rtol=1e-12, atol=0, equal_nan=True)


def _agree(owners: Ints | None, expected: Ints, nobody: int) -> bool:
    return owners is not None and bool(((owners == expected) | (owners == nobody)).all())


def _logp_by_row(model: pm.Model, rvs: Sequence[Any], size: int) -> Any:
    return sum(as_plain(term).reshape((size, -1)).sum(axis=1) for term in model.logp(list(rvs), sum=False))


def _compiled(model: pm.Model, outputs: Any, **settings: Any) -> Any:
    return model.compile_fn(outputs, inputs=model.value_vars, point_fn=False, on_unused_input="ignore", **settings)


def _value_name(model: pm.Model, rv: Any) -> str:
    return str(model.rvs_to_values[rv].name)
