"""Users' dense or sparse arrays, as sparse tables with a row for each (state, action)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bihrl.model.support.errors import InputError

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]

# Wide enough for probabilities that were stored in single precision.
SUM_TOLERANCE = 1e-6


def as_floats(given: Any, argument: str) -> Floats:
    """Copy `given` into an array of floats, naming the argument if it holds anything else."""
    try:
        return np.array(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{argument} must be an array of numbers: {error}") from None


def as_mask(given: Any, argument: str, n_states: int | None = None) -> Bools:
    """Copy a boolean vector over states. Integers are refused: [0, 1] could be a mask or two states' numbers."""
    mask = np.array(given)
    if mask.dtype != bool or mask.ndim != 1 or n_states not in (None, len(mask)):
        length = "" if n_states is None else f" of length {n_states}"
        raise InputError(
            f"{argument} must be a boolean array [state]{length}, not {mask.dtype} with shape {mask.shape}"
        )
    return mask


def as_array(given: Any, argument: str) -> Floats | sparse.coo_array:
    """Return a dense array, or a sparse one if that is what was given."""
    return sparse.coo_array(given, dtype=np.float64) if sparse.issparse(given) else as_floats(given, argument)


def as_table(array: Floats | sparse.coo_array, n_rows: int, n_columns: int) -> sparse.csr_array:
    """Reshape into a compressed table that holds no zero and no entry twice."""
    table = sparse.csr_array(array.reshape((n_rows, n_columns)), copy=True)
    table.sum_duplicates()
    table.eliminate_zeros()
    return table


def row_of_each_entry(table: sparse.csr_array) -> Ints:
    """Return the row of each stored entry."""
    return np.repeat(np.arange(table.shape[0]), np.diff(table.indptr))


def starts_of(counts: Any) -> Ints:
    """Return where each of several runs of these lengths starts, laid end to end, and where the last ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def softmax_within(logits: Floats, state: Ints) -> Floats:
    """Turn logits into probabilities that sum to 1 within each state."""
    top = np.full(state.max(initial=0) + 1, -np.inf)
    np.maximum.at(top, state, logits)
    odds = np.exp(logits - top[state])
    return odds / np.bincount(state, odds)[state]


def log_sum_of_rows(logs: Floats) -> Floats:
    """Return log Σ exp of each row, which must have a finite entry. SciPy's checks would take most of the time."""
    top = logs.max(axis=1)
    return top + np.log(np.exp(logs - top[:, None]).sum(axis=1))


def compressed(table: sparse.csr_array) -> tuple[Ints, Ints, Floats]:
    """Return the row starts, the columns and the values of a table, with no zeros and each row in order."""
    table.eliminate_zeros()
    table.sort_indices()
    return table.indptr.astype(np.int64), table.indices.astype(np.int64), np.ascontiguousarray(table.data, np.float64)


def bytes_of_rows(table: NDArray[Any]) -> list[bytes]:
    """Return a key for each row."""
    table = np.ascontiguousarray(table)
    return table.view(f"V{table.shape[1] * table.itemsize}")[:, 0].tolist()


def distinct_rows(table: NDArray[Any]) -> tuple[Ints, Ints]:
    """Return the first of each set of rows with the same bytes, sorted by those, and each row's place among them."""
    table = np.ascontiguousarray(table)
    _, first, place = np.unique(table.view(f"V{table.shape[1] * table.itemsize}")[:, 0], True, True)
    return first, place


def ranges(first: Ints, counts: Ints) -> Ints:
    """Return `counts` consecutive numbers from each of `first`, end to end."""
    return np.arange(counts.sum()) + np.repeat(first - starts_of(counts)[:-1], counts)
