"""`exp` and `log` on lanes."""

import math
from typing import Any

import numpy as np

from bihrl.model.kernels.simd.codegen import Code, lanewise

# `exp` clamps its argument to these, by the number of bits, and so stays clear of infinity and of slow subnormals.
EXP_LIMIT = {32: 80.0, 64: 600.0}
_MANTISSA_BITS = {32: 23, 64: 52}
_EXPONENT_BIAS = {32: 127, 64: 1023}
_EXP_DEGREE = {32: 5, 64: 10}
_LOG_TERMS = {32: 4, 64: 10}


@lanewise
def exp(x: Code) -> Code:
    """Return exp(x), to 7 digits in single precision and 14 in double, for x within `EXP_LIMIT`."""
    return _power(x, 1.0)


@lanewise
def exp2(x: Code) -> Code:
    """Return 2^x, which takes two products fewer than `exp`."""
    return _power(x, math.log(2))


def _power(x: Code, log_base: float) -> Code:
    """Split base^x into 2ⁿ · base^r, with |r log base| ≤ ½ log 2, and take the second from a polynomial."""
    limit = EXP_LIMIT[x.bits] / log_base
    doubling = math.log(2) / log_base
    half_ln2 = math.log(2) / 2
    x = x.if_below(limit, x, limit)
    x = x.if_below(-limit, -limit, x)
    # Adding this rounds to an integer, and leaves that integer plus the exponent's bias in the low bits.
    rounder = 1.5 * 2.0 ** _MANTISSA_BITS[x.bits] + _EXPONENT_BIAS[x.bits]
    shifted = x * (1 / doubling) + rounder
    r = x - (shifted - rounder) * doubling
    fit = np.polynomial.Chebyshev.interpolate(
        lambda at: np.sum([at**k / math.factorial(k + 1) for k in range(20)], axis=0),
        _EXP_DEGREE[x.bits] - 1,
        (-half_ln2, half_ln2),
    )
    series = [1.0, *fit.convert(kind=np.polynomial.Polynomial).coef.tolist()]
    bits = shifted.as_integers()
    power_of_two = bits.emit("shl", bits, _MANTISSA_BITS[x.bits]).cast("bitcast", x.value.type)
    return _polynomial(r, [term * log_base**k for k, term in enumerate(series)]) * power_of_two


@lanewise
def log(x: Code) -> Code:
    """Return log(x) for a positive, normal x = 2ⁿ m, as n log 2 + 2 atanh((m − 1) / (m + 1))."""
    shift = _MANTISSA_BITS[x.bits]
    bits = x.as_integers()
    root_half = int(np.array(math.sqrt(0.5), f"float{x.bits}").view(f"int{x.bits}"))
    power = bits.emit("ashr", bits.emit("sub", bits, root_half), shift)
    mantissa = bits.emit("sub", bits, bits.emit("shl", power, shift)).cast("bitcast", x.value.type)  # √½ to √2
    z = (mantissa - 1.0) / (mantissa + 1.0)
    twice_atanh = z * _polynomial(z * z, [2 / (2 * k + 1) for k in range(_LOG_TERMS[x.bits])])
    return power.cast("sitofp", x.value.type) * math.log(2) + twice_atanh


def _polynomial(x: Code, coefficients: list[float]) -> Code:
    """Use Horner's rule; in double precision on pairs of terms, which halves its long chain of dependent products."""
    terms: list[Any] = coefficients
    if x.bits == 64:
        pairs = [x * odd + even for even, odd in zip(terms[::2], terms[1::2], strict=False)]
        x, terms = x * x, pairs + terms[2 * len(pairs) :]
    value = terms[-1]
    for term in reversed(terms[:-1]):
        value = x * value + term
    return value
