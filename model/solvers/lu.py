"""Sparse Gaussian elimination of I − W, for Newton's method and for linear problems.

It never pivots, and that is the point: where W ≥ 0, all pivots are positive exactly if W's spectral radius is under 1
(Berman & Plemmons 1994, ch. 6). Rows must already be in an order that keeps the fill small.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import inner_loop, shared_loop, subroutine
from bihrl.model.kernels.simd.lanes import add_to_row, row, set_row
from bihrl.model.kernels.tables import Index
from bihrl.model.support.arrays import Bools, Floats, Ints

COMPLETE, SMALL_PIVOT, TOO_DENSE = range(3)
_MOST_ENTRIES = 50_000_000
_RUN = 32  # columns that share one mark, so that a row's entries are found without looking at every column


class Matrix(NamedTuple):
    """A square matrix by compressed rows. Entries in the same place add up."""

    start: Ints  # [row + 1]
    column: NDArray[np.uint32]
    value: Floats


class Factors(NamedTuple):
    """L D U, with the unit diagonals of L and U left out. Swapping `lower` and `upper` gives the transpose's."""

    lower: Matrix  # Lᵀ
    pivot: Floats  # D
    upper: Matrix
    ending: int
    last: int  # the row at which elimination ended


@subroutine
def empty_matrix(n_rows: Index, n_entries: Index) -> Matrix:
    """Allocate a matrix with room for this many entries."""
    return Matrix(np.zeros(n_rows + 1, np.int64), np.empty(n_entries, np.uint32), np.empty(n_entries))


@inner_loop
def _entries_in(matrix: Matrix, number: int) -> range:
    return range(np.uint64(matrix.start[number]), np.uint64(matrix.start[number + 1]))


@subroutine
def factorise(matrix: Matrix, diagonal: float, least_pivot: float, most_work: int) -> Factors:
    """Factorise `diagonal` · I − `matrix` row by row, until a pivot is too small or `most_work` products are spent."""
    n = len(matrix.start) - 1
    lower = empty_matrix(n, 4 * n + matrix.start[n])
    upper = empty_matrix(n, 4 * n + matrix.start[n])
    pivot = np.ones(n)
    dense_row = np.zeros(n)
    is_marked = np.zeros(n // _RUN + 1, np.bool_)
    work = last = 0
    ending = COMPLETE
    for last in range(n):
        if lower.start[last] + n > len(lower.value):
            lower = _enlarged(lower, last)
        if upper.start[last] + n > len(upper.value):
            upper = _enlarged(upper, last)
        dense_row[last] = diagonal
        work += _eliminate(matrix, last, dense_row, is_marked, lower, pivot, upper)
        if not pivot[last] > least_pivot:
            ending = SMALL_PIVOT
        elif work > most_work or lower.start[last + 1] + upper.start[last + 1] > _MOST_ENTRIES:
            ending = TOO_DENSE
        if ending != COMPLETE:
            break
    upper.start[last + 1 :].fill(upper.start[last + 1])
    return Factors(_transposed(lower, last + 1), pivot, upper, ending, last)


@subroutine
def _enlarged(matrix: Matrix, n_filled_rows: int) -> Matrix:
    column = np.empty(2 * len(matrix.value), np.uint32)
    value = np.empty(2 * len(matrix.value))
    for entry in range(matrix.start[n_filled_rows]):
        column[entry] = matrix.column[entry]
        value[entry] = matrix.value[entry]
    return Matrix(matrix.start, column, value)


@shared_loop
def _eliminate(
    matrix: Matrix, number: int, dense_row: Floats, is_marked: Bools, lower: Matrix, pivot: Floats, upper: Matrix
) -> int:
    """Write one row of each factor, leave `dense_row` zero, and return the number of products."""
    run = np.uint32(_RUN)
    is_marked[number // _RUN] = True
    for entry in _entries_in(matrix, number):
        dense_row[matrix.column[entry]] -= matrix.value[entry]
        is_marked[matrix.column[entry] // run] = True
    n_lower, n_upper = lower.start[number], upper.start[number]
    pivot[number] = 0.0
    work = 0
    for mark in range(len(is_marked)):
        if not is_marked[mark]:
            continue
        for column in range(mark * _RUN, min((mark + 1) * _RUN, len(dense_row))):
            value = dense_row[np.uint64(column)]
            if value == 0:
                continue
            dense_row[np.uint64(column)] = 0.0
            if column < number:
                lower.column[n_lower] = column
                lower.value[n_lower] = value / pivot[column]
                n_lower += 1
                work += upper.start[column + 1] - upper.start[column]
                for entry in _entries_in(upper, column):
                    dense_row[upper.column[entry]] -= value * upper.value[entry]
                    is_marked[upper.column[entry] // run] = True
            elif column == number:
                pivot[number] = value
            else:
                upper.column[n_upper] = column
                upper.value[n_upper] = value / pivot[number]
                n_upper += 1
        is_marked[mark] = False
    lower.start[number + 1] = n_lower
    upper.start[number + 1] = n_upper
    return work


@subroutine
def _transposed(matrix: Matrix, n_filled_rows: int) -> Matrix:
    n = len(matrix.start) - 1
    result = empty_matrix(n, matrix.start[n_filled_rows])
    for entry in range(matrix.start[n_filled_rows]):
        result.start[matrix.column[entry] + 1] += 1
    free = np.zeros(n, np.int64)
    for column in range(n):
        free[column] = result.start[column]
        result.start[column + 1] += result.start[column]
    for number in range(n_filled_rows):
        for entry in _entries_in(matrix, number):
            column = matrix.column[entry]
            result.column[free[column]] = number
            result.value[free[column]] = matrix.value[entry]
            free[column] += 1
    return result


@subroutine
def transposed_factors(factors: Factors) -> Factors:
    """Return the factors of the transpose."""
    return Factors(factors.upper, factors.pivot, factors.lower, factors.ending, factors.last)


@shared_loop
def mark_reached(factor: Matrix, is_marked: Bools) -> None:
    """Add to the marked rows all that they lead to. Substitution in those rows involves no others."""
    for number in range(len(is_marked)):
        if is_marked[number]:
            for entry in _entries_in(factor, number):
                is_marked[factor.column[entry]] = True


@shared_loop
def substitute_forward(factors: Factors, x: Floats, is_reached: Bools) -> None:
    """Replace x [row, lane] by L⁻¹ x, which must be 0 outside `is_reached`."""
    lower = factors.lower
    for number in range(len(is_reached)):
        if is_reached[number]:
            known = 0 - row(x, number)
            for entry in _entries_in(lower, number):
                add_to_row(x, lower.column[entry], lower.value[entry] * known)


@shared_loop
def substitute_back(factors: Factors, x: Floats, is_wanted: Bools) -> None:
    """Replace x [row, lane] by (D U)⁻¹ x, in the wanted rows."""
    upper = factors.upper
    for number in range(len(is_wanted) - 1, -1, -1):
        if is_wanted[number]:
            total = row(x, number) * (1 / factors.pivot[number])
            for entry in _entries_in(upper, number):
                total = total - upper.value[entry] * row(x, upper.column[entry])
            set_row(x, number, total)
