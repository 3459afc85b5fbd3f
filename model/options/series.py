"""Sums over all the steps that an option may take, as sparse linear solves."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from bihrl.model.runtime.limits import MAX_OPTION_ENTRIES, require_within
from bihrl.model.support.arrays import Floats

_DENSE_CHUNK = 4_000_000  # entries solved for at a time
_MANY_COLUMNS = 100
_MOST_TERMS = 60  # of a series that is summed as it stands


def sum_of_powers(matrix: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    """Return (I − matrix)⁻¹ right, keeping it sparse."""
    right.eliminate_zeros()
    columns = np.unique(right.indices)
    n = matrix.shape[0]
    if matrix.nnz == 0 or len(columns) == 0:
        return right
    if n * len(columns) > MAX_OPTION_ENTRIES or (len(columns) > _MANY_COLUMNS and _ends_soon(matrix)):
        # Too many columns to solve for. The series Σ matrixᵏ right may still be sparse; each pass doubles its terms.
        while matrix.sum(axis=1).max() > np.finfo(np.float64).eps:
            right = right + _bounded_product(matrix, right)
            matrix = _bounded_product(matrix, matrix)
        return right
    solve = _series_solver(matrix) or _direct_solver(matrix)
    chunks = np.array_split(columns, min(len(columns), 1 + n * len(columns) // _DENSE_CHUNK))
    solved = sparse.hstack([sparse.csr_array(solve(right[:, chunk].toarray())) for chunk in chunks], "csr")
    return sparse.csr_array((solved.data, columns[solved.indices], solved.indptr), right.shape)


def _ends_soon(matrix: sparse.csr_array) -> bool:
    """Say whether the series is finite and short, as that of a sequence of actions is."""
    return not reduce(lambda running, _: matrix @ running, range(_MOST_TERMS), np.ones(matrix.shape[0])).any()


def _series_solver(matrix: sparse.csr_array) -> Callable[[Floats], Floats] | None:
    """Sum the series if it vanishes soon. Factors fill in where a graph is well linked, and there options are brief."""
    still_running = np.ones(matrix.shape[0])
    n_terms = 0
    while still_running.max() > np.finfo(np.float64).eps:
        still_running = matrix @ still_running
        n_terms += 1
        if n_terms > _MOST_TERMS:
            return None
    return lambda right: reduce(lambda total, _: right + matrix @ total, range(n_terms - 1), right)


def _direct_solver(matrix: sparse.csr_array) -> Callable[[Floats], Floats]:
    # I − matrix is diagonally dominant. Without pivoting, what cannot be reached stays exactly zero.
    system = (sparse.eye_array(matrix.shape[0]) - matrix).tocsc()
    return splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve


def _bounded_product(left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    terms_by_row = left.astype(bool) @ np.diff(right.indptr).astype(np.int64)
    most = np.minimum(terms_by_row, right.shape[1]).sum()
    require_within(most, MAX_OPTION_ENTRIES, "entries in its model", "let it start in fewer states, or end in fewer")
    return left @ right
