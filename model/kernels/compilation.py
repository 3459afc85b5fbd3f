"""How kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from bihrl.model.support import parameters

# The table of parameters is compiled in too, as the numbers of its columns.
_SOURCES = [*sorted(Path(__file__).parent.rglob("*.py")), Path(parameters.__file__)]
_SOURCE_HASH = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls."""
    return _compile(function)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. Leaving out its Python wrapper shortens the first run."""
    return _compile(function, no_cpython_wrapper=True)


def inner_loop[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a subroutine that neither allocates nor returns an array, so need not count references to its tables."""
    return _compile(function, no_cpython_wrapper=True, _nrt=False, forceinline=True)


def shared_loop[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an `inner_loop` that is too large to copy into each of its callers."""
    return _compile(function, no_cpython_wrapper=True, _nrt=False)


def _compile(function: Any, **options: Any) -> Any:
    # Numba's disk cache watches only the function's own file, and would keep running an old callee from another.
    # It names its files after the qualified name.
    function.__qualname__ += f"_{_SOURCE_HASH}"
    # Fused multiply-add is the only licence given: the kernels rely on infinities and NaN.
    options |= {"cache": True, "nogil": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", fastmath={"contract"}, **options)(function)
