"""Tables that are handed to kernels again and again.

Numba inspects and unpacks every array of a tuple on each call, which in a small world takes as long as the work.
"""

from typing import Any

from numba import types
from numba.experimental import structref

from bihrl.model.kernels.compilation import kernel


@structref.register
class _PackedType(types.StructRef):
    pass


class Packed[Content](structref.StructRefProxy):
    """A tuple that has been unpacked once and for all. Python and kernels both read it as `content`."""

    content: Content

    def __reduce__(self) -> tuple[Any, ...]:
        return pack, (self.content,)


structref.define_proxy(Packed, _PackedType, ["content"])


def pack[Content](content: Content) -> Packed[Content]:
    """Pack a tuple. Its arrays are shared, not copied."""
    packed = _pack(content)
    packed.content = content
    return packed


@kernel
def _pack(content: Any) -> Any:
    return Packed(content)
