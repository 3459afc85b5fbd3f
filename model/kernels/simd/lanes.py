"""SIMD vectors for kernels: 64 bytes of floats, on which arithmetic acts lane by lane.

LLVM splits them where the processor's registers are narrower. No lane's result depends on another's.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

BYTES = 64
WIDTH = BYTES // 8  # in double precision
# `exp` clamps its argument to these, by the number of bits, and so stays clear of infinity and of slow subnormals.
EXP_LIMIT = {32: 80.0, 64: 600.0}
_MANTISSA_BITS, _EXPONENT_BIAS = {32: 23, 64: 52}, {32: 127, 64: 1023}
_EXP_DEGREE, _LOG_TERMS = {32: 5, 64: 10}, {32: 4, 64: 10}

type Lanes = Any


class _LanesType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 8 * BYTES // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


class _Code:
    """A vector while its code is being generated, so that formulas can be written as formulas."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value, self.bits = builder, value, 8 * BYTES // value.type.count

    def emit(self, instruction: str, *operands: Any) -> "_Code":
        values = [own.value if isinstance(own, _Code) else self.value.type(own) for own in operands]
        return _Code(self.builder, getattr(self.builder, instruction)(*values))

    def if_below(self, other: Any, then: Any, otherwise: Any) -> "_Code":
        bound = other.value if isinstance(other, _Code) else self.value.type(other)
        return self.emit(
            "select", _Code(self.builder, self.builder.fcmp_ordered("<", self.value, bound)), then, otherwise
        )

    def as_integers(self) -> "_Code":
        return self.cast("bitcast", ir.VectorType(ir.IntType(self.bits), self.value.type.count))

    def cast(self, instruction: str, kind: Any) -> "_Code":
        return _Code(self.builder, getattr(self.builder, instruction)(self.value, kind))

    def __add__(self, other: Any) -> "_Code":
        return self.emit("fadd", self, other)

    def __sub__(self, other: Any) -> "_Code":
        return self.emit("fsub", self, other)

    def __mul__(self, other: Any) -> "_Code":
        return self.emit("fmul", self, other)

    def __truediv__(self, other: Any) -> "_Code":
        return self.emit("fdiv", self, other)


def _broadcast(context: Any, builder: Any, value: Any, given: Any, kind: _LanesType) -> Any:
    if isinstance(given, _LanesType):
        return value
    vector = context.get_value_type(kind)(ir.Undefined)
    vector = builder.insert_element(vector, context.cast(builder, value, given, kind.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), kind.count)(None))


def _lanewise(formula: Callable[..., _Code]) -> Any:
    """Let kernels call `formula` on lanes. Any argument but one may be a number, which all lanes share."""

    def result_type(*kinds: Any) -> Any:
        return next((kind for kind in kinds if isinstance(kind, _LanesType)), None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = (
            _broadcast(context, builder, value, kind, signature.return_type)
            for value, kind in zip(arguments, signature.args, strict=True)
        )
        return formula(*(_Code(builder, vector) for vector in vectors)).value

    # Numba reads the number of arguments from the typing function's own signature.
    typers = {
        1: lambda a: result_type(a),
        2: lambda a, b: result_type(a, b),
        4: lambda a, b, c, d: result_type(a, b, c, d),
    }
    arity = formula.__code__.co_argcount if hasattr(formula, "__code__") else 2
    typer: Any = typers[arity]
    type_callable(formula)(lambda _context: typer)
    for kinds in np.ndindex((2,) * arity):
        if any(kinds):
            lower_builtin(formula, *(_LanesType if own else types.Number for own in kinds))(generate)
    return formula


for _operator in (operator.add, operator.sub, operator.mul, operator.truediv):
    _lanewise(_operator)


def _add_in_place(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
    return builder.fadd(*arguments)


type_callable(operator.iadd)(lambda _context: lambda a, b: a if isinstance(a, _LanesType) and a == b else None)
lower_builtin(operator.iadd, _LanesType, _LanesType)(_add_in_place)


@_lanewise
def if_below(a: _Code, b: _Code, then: _Code, otherwise: _Code) -> _Code:
    """Choose `then` where a < b."""
    return a.if_below(b, then, otherwise)


@_lanewise
def larger(a: _Code, b: _Code) -> _Code:
    """Return the larger; it is `b` where either is NaN."""
    return b.if_below(a, a, b)


@_lanewise
def magnitude(a: _Code) -> _Code:
    """Return |a|."""
    return larger(a.emit("fneg", a), a)


@_lanewise
def exp(x: _Code) -> _Code:
    """Return exp(x), to 7 digits in single precision and 14 in double, for x within `EXP_LIMIT`."""
    return _power(x, 1.0)


@_lanewise
def exp2(x: _Code) -> _Code:
    """Return 2^x, which takes two products fewer than `exp`."""
    return _power(x, math.log(2))


def _power(x: _Code, log_base: float) -> _Code:
    limit, doubling, half_ln2 = EXP_LIMIT[x.bits] / log_base, math.log(2) / log_base, math.log(2) / 2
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
    return _polynomial(r, [own * log_base**k for k, own in enumerate(series)]) * power_of_two


@_lanewise
def log(x: _Code) -> _Code:
    """Return log(x) for a positive, normal x."""
    shift, bits = _MANTISSA_BITS[x.bits], x.as_integers()
    root_half = int(np.array(math.sqrt(0.5), f"float{x.bits}").view(f"int{x.bits}"))
    power = bits.emit("ashr", bits.emit("sub", bits, root_half), shift)
    mantissa = bits.emit("sub", bits, bits.emit("shl", power, shift)).cast("bitcast", x.value.type)  # √½ to √2
    z = (mantissa - 1.0) / (mantissa + 1.0)
    twice_atanh = z * _polynomial(z * z, [2 / (2 * k + 1) for k in range(_LOG_TERMS[x.bits])])
    return power.cast("sitofp", x.value.type) * math.log(2) + twice_atanh


def _polynomial(x: _Code, coefficients: list[float]) -> _Code:
    """Use Horner's rule; in double precision on pairs of terms, which halves its long chain of dependent products."""
    terms: list[Any] = coefficients
    if x.bits == 64:
        pairs = [x * odd + even for even, odd in zip(terms[::2], terms[1::2], strict=False)]
        x, terms = x * x, pairs + terms[2 * len(pairs) :]
    value = terms[-1]
    for term in reversed(terms[:-1]):
        value = x * value + term
    return value


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


@intrinsic
def _load(_typing_context: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, *arguments), align=4, typ=vector)

    return _LanesType(array.dtype)(array, types.intp), generate


@intrinsic
def _store(_typing_context: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = _broadcast(context, builder, arguments[2], lanes, _LanesType(array.dtype))
        address = _address(context, builder, array, *arguments[:2])
        builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=4)

    return types.none(array, types.intp, lanes), generate


@intrinsic
def _gather(_typing_context: Any, array: Any, indices: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # Single loads: the gather instruction is slower wherever its security flaw has been patched.
        vector = context.get_value_type(signature.return_type)(ir.Undefined)
        for lane in range(signature.return_type.count):
            at = builder.add(arguments[2], cgutils.intp_t(lane))
            index = builder.load(_address(context, builder, indices, arguments[1], at))
            index = context.cast(builder, index, indices.dtype, types.intp)
            element = builder.load(_address(context, builder, array, arguments[0], index))
            vector = builder.insert_element(vector, element, ir.IntType(32)(lane))
        return vector

    return _LanesType(array.dtype)(array, indices, types.intp), generate


@intrinsic
def _filled(_typing_context: Any, like: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast(context, builder, arguments[1], number, signature.return_type)

    return _LanesType(like.dtype)(like, number), generate


@intrinsic
def _lane(_typing_context: Any, lanes: Any, index: Any) -> Any:
    return lanes.dtype(lanes, types.intp), lambda _context, builder, _signature, own: builder.extract_element(*own)


# Offsets count the elements of a contiguous array of any shape, and are not checked.
load: Any = _load  # (array, offset)
store: Any = _store  # (array, offset, lanes or a number)
gather: Any = _gather  # (array, indices, offset): array[indices[offset + lane]]
filled: Any = _filled  # (array or lanes, number): lanes of that precision, all holding the number
lane: Any = _lane  # (lanes, index)
