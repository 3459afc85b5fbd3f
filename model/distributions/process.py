"""What a `HierarchicalPlanner` computes, on plain arrays. Its Ops call these, compiled or not."""

import math
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from bihrl.model.agents.acting.draws import draw_rows
from bihrl.model.agents.design import Design
from bihrl.model.agents.inputs import Inputs
from bihrl.model.data.trajectories import Encoded, Trajectory
from bihrl.model.kernels.rows import ABSENT, FIELDS, Rows
from bihrl.model.kernels.support import INSIDE, OUTSIDE
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.support.failures import NO_VALUES, ConvergenceError, report_failure

_by_handle = WeakValueDictionary[int, "Process"]()


class Labelling(NamedTuple):
    """The trajectories that a planner was built with. They name the rows of whatever table it observes."""

    trajectories: tuple[Trajectory, ...]
    encoded: Encoded
    left_out: dict[str, int]  # by the reader


class Process:
    """A distribution over tables of rows, given parameters.

    Compiled code can carry no Python object, so it finds a process by its `handle`. That stays the same through
    copies and pickles, in this process or another.
    """

    def __init__(
        self,
        design: Design,
        horizons: Ints,
        shapes: dict[str, tuple[int, ...]],
        group: Ints | None,
        handle: int | None = None,
    ) -> None:
        self.design = design
        self.horizons = horizons
        self.shapes = shapes  # of the parameters that it takes, in the order of its inputs
        self.group = group
        self.handle = secrets.randbits(63) if handle is None else handle
        self._last: tuple[bytes, Scorer] | None = None
        _by_handle[self.handle] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.design, self.horizons, self.shapes, self.group, self.handle)

    def scorer(self, rows: Rows) -> Scorer:
        """Return the likelihood of a table. A graph asks about the same one again and again."""
        key = rows.tobytes()
        last = self._last
        if last is None or last[0] != key:
            last = self._last = key, Scorer(self.design, rows)
        return last[1]

    def log_likelihood(self, rows: Rows, arrays: Sequence[Floats]) -> Floats:
        """Return each trajectory's log-likelihood. Where there is none it is −inf, and a failure is reported."""
        inputs = _as_inputs(arrays)
        place = self.design.locate_inputs(inputs)
        if place == INSIDE:
            scores = self.scorer(rows).by_trajectory(*inputs)
        else:
            scores = np.full(len(self.horizons), -np.inf if place == OUTSIDE else np.nan)
        if math.isnan(scores @ scores):
            report_failure()
            scores[np.isnan(scores)] = -np.inf  # some of PyMC's steps would accept a NaN
        return scores

    def gradient(self, weights: Floats, rows: Rows, arrays: Sequence[Floats]) -> Floats:
        """Return the gradient of Σ weights · log-likelihood in the inputs, end to end; 0 outside the support."""
        inputs = _as_inputs(arrays)
        if self.design.locate_inputs(inputs) != INSIDE:
            return np.zeros(sum(array.size for array in arrays))
        return np.concatenate(self.scorer(rows).total_and_gradient(inputs, weights)[1], axis=None)

    def draw(self, rng: np.random.Generator, parameters: Sequence[Any]) -> Rows:
        """Draw all trajectories end to end, or none if there are no values, and then pad to a fixed size."""
        given = dict(zip(self.shapes, parameters, strict=True))
        try:
            settings = self.design.agent.settings(given, self.group)
        except InputError as error:
            raise InputError(f"cannot simulate: {error}; give it a prior that keeps to that") from None
        try:
            rows = draw_rows(self.design, self.horizons, settings, rng)
        except ConvergenceError as error:
            if str(error) != NO_VALUES:
                raise
            rows = np.zeros((0, len(FIELDS)), np.int32)
        n_unused = int(self.horizons.sum()) + len(self.horizons) - len(rows)
        return np.pad(rows, [(0, n_unused), (0, 0)], constant_values=ABSENT)


def process_at(handle: Ints) -> Process:
    """Return the process that a graph's input names."""
    return _by_handle[handle.item()]


def _as_inputs(arrays: Sequence[Floats]) -> Inputs:
    return Inputs(*[np.array(array, order="C") for array in arrays])  # one kind of array, so that kernels compile once


def _restored(design: Design, horizons: Ints, shapes: Any, group: Ints | None, handle: int) -> Process:
    return _by_handle.get(handle) or Process(design, horizons, shapes, group, handle)
