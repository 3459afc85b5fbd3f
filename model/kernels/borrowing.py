"""Arrays whose references are not counted. Numba counts each atomically, which takes a third of a small solve."""

from typing import Any, cast

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _without_owner(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)
        return array._getvalue()
    if isinstance(kind, types.BaseTuple):
        parts = zip(cast(Any, kind), cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_without_owner(context, builder, *part) for part in parts])
    return value


@intrinsic
def _borrowed(_typing_context: Any, arrays: Any) -> Any:
    return arrays(arrays), lambda context, builder, _signature, given: _without_owner(context, builder, arrays, *given)


borrowed: Any = _borrowed  # (tuple of arrays and numbers): the same, valid only while something else holds its arrays
