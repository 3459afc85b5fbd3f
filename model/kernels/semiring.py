"""Arithmetic on probabilities, held as they are or as logarithms, so that one recursion serves for both.

Plain probabilities are several times quicker. No factor of a likelihood exceeds 1, so whatever underflows on the way is
lost in rounding unless the result is itself under `LEAST_PROBABILITY`. Then the work is done again in logarithms.
`VITERBI` is `LOG` with maxima in place of sums.
"""

import math
from typing import Any

import numpy as np

from bihrl.model.kernels.compilation import inner_loop
from bihrl.model.kernels.simd.generic import log_add, maximum
from bihrl.model.kernels.tables import Index

PROBABILITY, LOG, VITERBI = map(np.int64, range(3))
LEAST_PROBABILITY = 1e-250
LEAST_NORMALISER = 1e-30  # dividing by less would lift what has underflowed into view
_LEAST_WHOLE, _MOST_LOG_RATIO = 1e-300, 700.0  # at ε = 0, the gradient in ε of an all but impossible action overflows


@inner_loop
def zero(semiring: Index) -> float:
    """Return the probability 0."""
    return 0.0 if semiring == PROBABILITY else -np.inf


@inner_loop
def from_log(semiring: Index, log_probability: float) -> float:
    """Convert a logarithm."""
    if semiring != PROBABILITY:
        return log_probability
    return 0.0 if log_probability == -np.inf else 1.0 if log_probability == 0 else math.exp(log_probability)


@inner_loop
def from_probability(semiring: Index, probability: float) -> float:
    """Convert a plain probability. The commonest two are spared the logarithm."""
    if semiring == PROBABILITY:
        return probability
    return -np.inf if probability == 0 else 0.0 if probability == 1 else math.log(probability)


@inner_loop
def to_log(semiring: Index, a: float) -> float:
    """Return the logarithm."""
    return math.log(a) if semiring == PROBABILITY else a


@inner_loop
def to_probability(semiring: Index, a: float) -> float:
    """Return the plain probability."""
    return a if semiring == PROBABILITY else math.exp(a)


@inner_loop
def times(semiring: Index, a: Any, b: Any) -> Any:
    """Multiply numbers, or lanes of them."""
    return a * b if semiring == PROBABILITY else a + b


@inner_loop
def over(semiring: Index, a: float, b: float) -> float:
    """Divide."""
    return a / b if semiring == PROBABILITY else a - b


@inner_loop
def plus(semiring: Index, a: Any, b: Any) -> Any:
    """Add numbers, or lanes of them."""
    if semiring == PROBABILITY:
        return a + b
    return log_add(a, b) if semiring == LOG else maximum(a, b)


@inner_loop
def ratio(semiring: Index, part: float, whole: float) -> float:
    """Return a plain quotient, which is 0 if `part` is. Under `VITERBI` it is 1 for the largest part, and else 0."""
    if part == zero(semiring):
        return 0.0
    if semiring == PROBABILITY:
        return part / max(whole, _LEAST_WHOLE)
    if part == whole or semiring == VITERBI:
        return 1.0 if part == whole else 0.0
    return math.exp(min(part - whole, _MOST_LOG_RATIO))
