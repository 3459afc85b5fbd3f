"""SIMD vectors for kernels: 64 bytes of floats, on which arithmetic acts lane by lane.

LLVM splits them where the processor's registers are narrower. No lane's result depends on another's.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from bihrl.model.kernels.compilation import inner_loop
from bihrl.model.kernels.simd.codegen import BYTES, Code, LanesType, broadcast, lanewise

WIDTH = BYTES // 8  # in double precision

type Lanes = Any


for _operator in (operator.add, operator.sub, operator.mul, operator.truediv):
    lanewise(_operator)


def _add_in_place(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
    return builder.fadd(*arguments)


type_callable(operator.iadd)(lambda _context: lambda a, b: a if isinstance(a, LanesType) and a == b else None)
lower_builtin(operator.iadd, LanesType, LanesType)(_add_in_place)


@lanewise
def if_below(a: Code, b: Code, then: Code, otherwise: Code) -> Code:
    """Choose `then` where a < b."""
    return a.if_below(b, then, otherwise)


@lanewise
def larger(a: Code, b: Code) -> Code:
    """Return the larger; it is `b` where either is NaN."""
    return b.if_below(a, a, b)


@lanewise
def smaller(a: Code, b: Code) -> Code:
    """Return the smaller; it is `b` where either is NaN."""
    return a.if_below(b, a, b)


@lanewise
def magnitude(a: Code) -> Code:
    """Return |a|."""
    return larger(a.emit("fneg", a), a)


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


@intrinsic
def _load(_typing_context: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, *arguments), align=4, typ=vector)

    return LanesType(array.dtype)(array, types.intp), generate


@intrinsic
def _store(_typing_context: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = broadcast(context, builder, arguments[2], lanes, LanesType(array.dtype))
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

    return LanesType(array.dtype)(array, indices, types.intp), generate


@intrinsic
def _filled(_typing_context: Any, like: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return broadcast(context, builder, arguments[1], number, signature.return_type)

    return LanesType(like.dtype)(like, number), generate


@intrinsic
def _width(_typing_context: Any, array: Any) -> Any:
    return types.intp(array), lambda *_: cgutils.intp_t(LanesType(array.dtype).count)


@intrinsic
def _lane(_typing_context: Any, lanes: Any, index: Any) -> Any:
    return lanes.dtype(lanes, types.intp), lambda _context, builder, _signature, pair: builder.extract_element(*pair)


# Offsets count the elements of a contiguous array of any shape, and are not checked.
load: Any = _load  # (array, offset)
store: Any = _store  # (array, offset, lanes or a number)
gather: Any = _gather  # (array, indices, offset): array[indices[offset + lane]]
filled: Any = _filled  # (array or lanes, number): lanes of that precision, all holding the number
lane: Any = _lane  # (lanes, index)
width_of: Any = _width  # (array): how many lanes its precision has, as a constant


@inner_loop
def row(table: Any, number: Any) -> Lanes:
    """Read a row of a table [row, lane]."""
    return load(table, np.int64(number) * width_of(table))


@inner_loop
def set_row(table: Any, number: Any, lanes: Lanes) -> None:
    """Write a row of a table [row, lane]."""
    store(table, np.int64(number) * width_of(table), lanes)


@inner_loop
def add_to_row(table: Any, number: Any, lanes: Lanes) -> None:
    """Add to a row of a table [row, lane]."""
    offset = np.int64(number) * width_of(table)
    store(table, offset, load(table, offset) + lanes)
