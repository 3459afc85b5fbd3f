"""Operations that take plain numbers or lanes alike, so that one recursion can be compiled for both.

A table [row, column] holds numbers, and a table [row, column, lane] holds lanes.
"""

import math
from typing import Any

import numpy as np
from numba.extending import overload

from bihrl.model.kernels.simd.codegen import LanesType
from bihrl.model.kernels.simd.elementary import exp, log
from bihrl.model.kernels.simd.lanes import larger, load, magnitude, store, width_of

_INLINED: Any = {"forceinline": True, "error_model": "numpy"}


def fetch(table: Any, row: Any, column: Any) -> Any:
    """Read one cell."""
    return table[row, column]


def put(table: Any, row: Any, column: Any, value: Any) -> Any:
    """Write one cell."""
    table[row, column] = value


def log_add(a: Any, b: Any) -> Any:
    """Return log(exp a + exp b). Either may be −inf."""
    high, low = max(a, b), min(a, b)
    return high if low == -np.inf else high + math.log1p(math.exp(low - high))


def maximum(a: Any, b: Any) -> Any:
    """Return the larger."""
    return max(a, b)


def _fetch_lanes(table: Any, row: Any, column: Any) -> Any:
    return load(table, (row * table.shape[1] + column) * width_of(table))


def _put_lanes(table: Any, row: Any, column: Any, value: Any) -> Any:
    store(table, (row * table.shape[1] + column) * width_of(table), value)


def _log_add_lanes(a: Any, b: Any) -> Any:
    # Where both are −inf their difference is NaN, which `exp` clamps, so the sum stays −inf.
    return larger(a, b) + log(1 + exp(0 - magnitude(a - b)))


def _maximum_lanes(a: Any, b: Any) -> Any:
    return larger(a, b)


@overload(fetch, jit_options=_INLINED)
def _fetch(table: Any, row: Any, column: Any) -> Any:
    return _fetch_lanes if table.ndim == 3 else fetch


@overload(put, jit_options=_INLINED)
def _put(table: Any, row: Any, column: Any, value: Any) -> Any:
    return _put_lanes if table.ndim == 3 else put


@overload(log_add, jit_options=_INLINED)
def _log_add(a: Any, b: Any) -> Any:
    return _log_add_lanes if isinstance(a, LanesType) else log_add


@overload(maximum, jit_options=_INLINED)
def _maximum(a: Any, b: Any) -> Any:
    return _maximum_lanes if isinstance(a, LanesType) else maximum
