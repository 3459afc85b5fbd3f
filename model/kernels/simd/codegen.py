"""How Numba is taught a vector type, and formulas on it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

BYTES = 64


class LanesType(types.Type):
    """Numba's type for a vector of one precision."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = 8 * BYTES // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.count))


class Code:
    """A vector while its code is being generated, so that formulas can be written as formulas."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value
        self.bits = 8 * BYTES // value.type.count

    def emit(self, instruction: str, *operands: Any) -> "Code":
        """Add one LLVM instruction. A number among the operands is the same in all lanes."""
        values = [self._vector(operand) for operand in operands]
        return Code(self.builder, getattr(self.builder, instruction)(*values))

    def if_below(self, other: Any, then: Any, otherwise: Any) -> "Code":
        """Choose `then` in the lanes that are below `other`."""
        is_below = self.builder.fcmp_ordered("<", self.value, self._vector(other))
        return self.emit("select", Code(self.builder, is_below), then, otherwise)

    def as_integers(self) -> "Code":
        """Read the same bits as integers."""
        return self.cast("bitcast", ir.VectorType(ir.IntType(self.bits), self.value.type.count))

    def cast(self, instruction: str, kind: Any) -> "Code":
        """Convert to another vector type."""
        return Code(self.builder, getattr(self.builder, instruction)(self.value, kind))

    def _vector(self, operand: Any) -> Any:
        return operand.value if isinstance(operand, Code) else self.value.type(operand)

    def __add__(self, other: Any) -> "Code":
        return self.emit("fadd", self, other)

    def __sub__(self, other: Any) -> "Code":
        return self.emit("fsub", self, other)

    def __mul__(self, other: Any) -> "Code":
        return self.emit("fmul", self, other)

    def __truediv__(self, other: Any) -> "Code":
        return self.emit("fdiv", self, other)


def broadcast(context: Any, builder: Any, value: Any, given: Any, kind: LanesType) -> Any:
    """Generate a vector from a value, which may be one already."""
    if isinstance(given, LanesType):
        return value
    vector = context.get_value_type(kind)(ir.Undefined)
    vector = builder.insert_element(vector, context.cast(builder, value, given, kind.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), kind.count)(None))


def lanewise(formula: Callable[..., Code]) -> Any:
    """Let kernels call `formula` on lanes. Any argument but one may be a number, which all lanes share."""

    def result_type(*kinds: Any) -> Any:
        return next((kind for kind in kinds if isinstance(kind, LanesType)), None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = (
            broadcast(context, builder, value, kind, signature.return_type)
            for value, kind in zip(arguments, signature.args, strict=True)
        )
        return formula(*(Code(builder, vector) for vector in vectors)).value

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
            lower_builtin(formula, *(LanesType if is_vector else types.Number for is_vector in kinds))(generate)
    return formula
