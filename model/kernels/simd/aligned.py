"""Tables that start on a cache line. In any other, every load of lanes straddles two lines."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import kernel
from bihrl.model.kernels.simd.lanes import BYTES


@kernel
def aligned_zeros(size: int, like: NDArray[Any]) -> NDArray[Any]:
    """Return `size` zeros of the precision of `like`."""
    space = np.zeros(size + BYTES // like.itemsize, like.dtype)
    first = -np.int64(space.ctypes.data) % BYTES // like.itemsize
    return space[first : first + size]


@kernel
def aligned_like(table: NDArray[Any]) -> NDArray[Any]:
    """Return zeros of this shape and precision."""
    return aligned_zeros(table.size, table).reshape(table.shape)
