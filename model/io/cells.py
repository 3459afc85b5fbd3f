"""What one cell of a table, or one attribute of a graph, holds."""

import ast
import json
import math
import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np

_ADJACENT_STRINGS = re.compile(r"""[^\s,\[(]['"]\s+['"]""")  # as NumPy prints them; Python would join them into one


def as_cell(value: Any) -> Any:
    """Make a value hashable and plain: a list becomes a tuple, and blank text None."""
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(map(as_cell, value))
    if isinstance(value, set):
        return str(value)
    if isinstance(value, dict):
        return json.dumps(value, default=str)
    if isinstance(value, str):
        return value.strip() or None
    return value.item() if isinstance(value, np.generic) else value


def as_number(cell: Any) -> float:
    """Read a number or a truth value; anything else is NaN."""
    try:
        return float({"true": 1, "false": 0}.get(str(cell).casefold(), cell))
    except (TypeError, ValueError, OverflowError):
        return math.nan


def looks_numeric(cell: Any) -> bool:
    """Count what only tries to be a number, such as "1,5", so that it is refused and not taken for a word."""
    return math.isfinite(as_number(cell)) or bool(re.match(r"\W*\d", str(cell)))


def as_list(cell: Any) -> tuple[Any, ...] | None:
    """Return the items of a list, or of text that writes one in JSON or Python; None for anything else."""
    if isinstance(cell, list | tuple):
        return tuple(map(as_cell, cell))
    if not isinstance(cell, str) or not cell.startswith(("[", "(")):
        return None
    with suppress(ValueError, RecursionError):
        return as_list(json.loads(cell))
    if _ADJACENT_STRINGS.search(cell):
        return None
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):  # the parser's remarks are about source code
            value = ast.literal_eval(cell)
        return as_list(value) if isinstance(value, list | tuple) else None
    return None


def shortened(text: str, most: int = 100) -> str:
    """Cut what a message quotes from a file, which can be of any length."""
    return text if len(text) <= most else f"{text[:most]}…"
