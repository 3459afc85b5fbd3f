"""A model's log density, as the Metropolis steps evaluate it."""

import math
from typing import Any

import numpy as np
import pymc as pm

from bihrl.model.failures import failures_so_far, report_failure

type Point = dict[str, np.ndarray]

FAILURES = "likelihood_failures"
_MAX_REMEMBERED_BYTES = 50_000_000


class Density:
    """The compiled logp. It remembers points, since a discrete chain revisits them and planning is the dear part."""

    def __init__(self, model: pm.Model, point: Point, compile_kwargs: dict[str, Any] | None = None) -> None:
        self._dtypes = {var.name: var.dtype for var in model.value_vars}
        self._logp = model.compile_fn(model.logp(), inputs=model.value_vars, point_fn=False, **(compile_kwargs or {}))
        self._logp.trust_input = True
        self._logp(*self.own_copy(point).values())  # compiles it here, once, and not in every worker
        self.start_chain()

    def start_chain(self) -> None:
        """Forget the last chain, which this process may also have run."""
        self._remembered: dict[bytes, float] = {}
        self._failures_before = failures_so_far()

    def failures(self) -> dict[str, int]:
        """Return, as a statistic, how many of this chain's points had no likelihood."""
        return {FAILURES: failures_so_far() - self._failures_before}

    def own_copy(self, point: Point) -> Point:
        """Copy `point` into the order and the types that the compiled logp takes on trust."""
        return {name: np.array(point[name], dtype, order="C") for name, dtype in self._dtypes.items()}

    def __call__(self, point: Point) -> float:
        """Return the logp of a point from `own_copy`. A NaN is reported, and becomes −inf."""
        key = b"".join([value.tobytes() for value in point.values()])
        if key not in self._remembered:
            if len(self._remembered) * (len(key) + 100) > _MAX_REMEMBERED_BYTES:
                self._remembered.clear()
            logp = float(self._logp(*point.values()))
            if math.isnan(logp):
                report_failure()
                logp = -math.inf
            self._remembered[key] = logp
        return self._remembered[key]
