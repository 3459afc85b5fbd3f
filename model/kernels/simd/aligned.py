"""Tables that start on a cache line. In any other, every load of lanes straddles two lines."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import kernel
from bihrl.model.kernels.simd.codegen import BYTES
from bihrl.model.kernels.tables import Index


@kernel
def aligned_zeros(size: Index, like: NDArray[Any]) -> NDArray[Any]:
    """Return `size` zeros of the precision of `like`."""
    space = np.zeros(size + BYTES // like.itemsize, like.dtype)
    first = -np.int64(space.ctypes.data) % BYTES // like.itemsize
    return space[first : first + size]


@kernel
def aligned_table(n_rows: Index, n_columns: Index, like: NDArray[Any]) -> NDArray[Any]:
    """Return a table of zeros of the precision of `like`."""
    return aligned_zeros(n_rows * n_columns, like).reshape(n_rows, n_columns)
