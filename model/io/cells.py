"""What one cell of a table, or one attribute of a graph, holds."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Hashable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

MISSING = (None, "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")  # unless it is a label

_TRUTH_VALUES = {"true": 1, "false": 0}
_NUMERAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+([eE][+-]?\d{1,2})?|[eE][+-]\d{1,2})?")  # not 007 or 1e3, which are names
_WITH_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+\.\d+")  # without the point, the comma could be decimal
_ASCII_SIGNS = str.maketrans("\N{MINUS SIGN}\N{FULLWIDTH HYPHEN-MINUS}\N{FULLWIDTH FULL STOP}", "--.")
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
        return unicodedata.normalize("NFC", value).strip() or None
    return value.item() if isinstance(value, np.generic) else value


def is_missing(cell: Any) -> bool:
    """Whether a cell is blank, or holds what a program writes for a blank."""
    return cell in MISSING or (isinstance(cell, float) and math.isnan(cell))


def as_number(cell: Any) -> float:
    """Read a number or a truth value; anything else is NaN."""
    if isinstance(cell, str):
        if "_" in cell:  # Python would read 1_2 as 12
            return math.nan
        text = cell.replace(",", "") if _WITH_THOUSANDS.fullmatch(cell) else cell
        cell = _TRUTH_VALUES.get(text.casefold(), text.translate(_ASCII_SIGNS))
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def value_of(cell: Any) -> Hashable:
    """Return what a cell says, however a program wrote it. Two cells are one label if this is equal.

    A whole number or a truth value gives an integer, so ``2`` is ``2.0``, ``1e+05`` is ``100000`` and ``TRUE`` is
    ``true``. Anything else is its text, so ``007`` is not ``7``, and ``1.10`` is not ``1.1``.
    """
    if cell is None:
        return None
    text = unicodedata.normalize("NFC", str(cell).strip())
    if _NUMERAL.fullmatch(text) and (number := Decimal(text)) == int(number):
        return int(number)
    return _TRUTH_VALUES.get(text.casefold(), text)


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
            value = ast.literal_eval(_WithoutNumPy().visit(ast.parse(cell, mode="eval")))
        return as_list(value) if isinstance(value, list | tuple) else None
    return None


class _WithoutNumPy(ast.NodeTransformer):
    """Unwraps what Python prints but has no literal for: ``np.float64(0.5)``, ``array([0, 1])`` and ``nan``."""

    def visit_Call(self, node: ast.Call) -> Any:
        is_wrapper = len(node.args) == 1 and re.fullmatch(r"np\.((float|u?int)\d+|str_)|array", ast.unparse(node.func))
        return self.visit(node.args[0]) if is_wrapper else node

    def visit_Name(self, node: ast.Name) -> Any:
        return ast.Constant(None) if node.id == "nan" else node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        return ast.Constant(node.attr == "True_") if node.attr in ("True_", "False_") else node


def shortened(text: str, most: int = 100) -> str:
    """Cut what a message quotes from a file, which can be of any length."""
    return text if len(text) <= most else f"{text[:most]}…"
