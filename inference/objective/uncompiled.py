"""A PyTensor mode that runs a graph by NumPy, for graphs that do not run often enough to repay Numba's seconds."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from pytensor.compile.mode import get_mode
from pytensor.graph import Apply, FunctionGraph, Op
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.scalar import Second
from pytensor.tensor.elemwise import Elemwise

_AFTER_ALL_REWRITES = 1000


class _NumpyCall(Op):
    """An `Elemwise` without its checks, which take several times as long as the arithmetic on a few numbers."""

    __props__ = ("function", "is_folded")

    def __init__(self, function: Any, *, is_folded: bool) -> None:
        self.function = function
        self.is_folded = is_folded  # a sum or product of more than two

    def make_node(self, *inputs: Any) -> Apply:
        raise NotImplementedError("it only takes the place of an Elemwise")

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        value = reduce(self.function, inputs) if self.is_folded else self.function(*inputs)
        output_storage[0][0] = np.asarray(value)


@node_rewriter([Elemwise])
def _call_numpy(_: FunctionGraph, node: Apply) -> list[Any] | None:
    if isinstance(node.op.scalar_op, Second):  # which PyTensor would run entry by entry
        return _replacement(node, _NumpyCall(_second, is_folded=False))
    name, n_inputs, n_outputs = node.op.nfunc_spec or ("", 0, 0)
    function = getattr(np, name, None)
    is_folded = name in ("add", "multiply") and len(node.inputs) > n_inputs
    operands = node.inputs[name == "where" :]
    # NumPy and PyTensor agree on the type of these results.
    is_double = any(operand.type.dtype == "float64" for operand in operands[:2])
    has_same_type = node.outputs[0].type.dtype in (("bool", "float64") if is_double else ("bool",))
    if function is None or n_outputs != 1 or not has_same_type or not (is_folded or len(node.inputs) == n_inputs):
        return None
    return _replacement(node, _NumpyCall(function, is_folded=is_folded))


def _replacement(node: Apply, op: Op) -> list[Any]:
    return Apply(op, node.inputs, [node.outputs[0].type()]).outputs


def _second(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.full(np.broadcast(first, second).shape, second)


BY_NUMPY: dict[str, Any] = {"mode": get_mode("FAST_COMPILE").register((dfs_rewriter(_call_numpy), _AFTER_ALL_REWRITES))}
