"""How kernels are compiled and cached."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

_MODEL = Path(__file__).parent.parent
_IMPORT = re.compile(rb"^from bihrl\.model\.([\w.]+) import \W*(\w+)", re.MULTILINE)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls."""
    return _compile(function)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. Leaving out its Python wrapper shortens the first run."""
    return _compile(function, no_cpython_wrapper=True, _nrt=True)


def inner_loop[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a subroutine that neither allocates nor returns an array, so need not count references to its tables."""
    return _compile(function, no_cpython_wrapper=True, _nrt=False, forceinline=True)


def shared_loop[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an `inner_loop` that is too large to copy into each of its callers."""
    return _compile(function, no_cpython_wrapper=True, _nrt=False)


def views[Function: Callable[..., Any]](function: Function) -> Function:
    """Paste into each caller a function that returns views of arrays, so that an `inner_loop` too can call it."""
    return _compile(function, inline="always")


def calling_python[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a subroutine that has a block in object mode, for which it takes the GIL."""
    return _compile(function, nogil=False)


def _compile(function: Any, **options: Any) -> Any:
    # Numba's disk cache watches only the function's own file, and would keep running an old callee from another.
    # It names its files after the qualified name.
    function.__qualname__ += f"_{_source_hash(Path(function.__code__.co_filename))}"
    # Fused multiply-add is the only licence given: the kernels rely on infinities and NaN.
    options = {"cache": True, "nogil": True, "no_cfunc_wrapper": True} | options
    return numba.njit(error_model="numpy", fastmath={"contract"}, **options)(function)


@cache
def _source_hash(path: Path) -> str:
    """Hash a file, and all that it imports from ``bihrl.model``."""
    source = path.read_bytes()
    digest = hashlib.sha256(source)
    for module, first_name in _IMPORT.findall(source):
        imported = _MODEL.joinpath(*module.decode().split("."))
        if imported.is_dir():
            imported /= first_name.decode()
        digest.update(_source_hash(imported.with_suffix(".py")).encode())
    return digest.hexdigest()[:12]
