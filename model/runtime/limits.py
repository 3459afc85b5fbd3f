"""The sizes past which work is refused before it starts. docs/reference/performance.md lists them."""

from numbers import Integral

import psutil

from bihrl.model.support.errors import InputError
from bihrl.model.support.wording import size

MAX_STATES = 2_000_000  # in one world
MAX_DEPTH = 1000  # of a look-ahead
MAX_OPTIONS = 10_000
MAX_OPTION_ENTRIES = 50_000_000  # in one option's model, and in all of them together at four times this
MAX_TABLE_ENTRIES = 250_000_000  # in any dense table, at 8 bytes each
MAX_ROWS = 50_000_000  # visited states, observed or simulated
MAX_FILE_BYTES = 1_000_000_000
MAX_PIECES = 100_000  # chains in a fit, or data sets in a recovery


def require_within(count: int, limit: int, what: str, advice: str = "") -> None:
    """Refuse a count that passes its limit."""
    if count > limit:
        raise InputError(f"{count:,} {what} pass the limit of {limit:,}" + (f"; {advice}" if advice else ""))


def require_memory(n_bytes: float, what: str, advice: str) -> None:
    """Refuse what this machine could not hold even if it did nothing else."""
    if n_bytes > (total := psutil.virtual_memory().total):
        raise InputError(f"{what} would need about {size(n_bytes)} of memory, and there is {size(total)}; {advice}")


def as_count(given: object, argument: str, *, least: int, most: int | None = None) -> int:
    """Check a whole number."""
    if not isinstance(given, Integral) or isinstance(given, bool) or int(given) < least:
        raise InputError(f"{argument} must be a whole number of at least {least}, not {given!r}")
    if most is not None and int(given) > most:
        raise InputError(f"{argument} must be at most {most:,}, not {given:,}")
    return int(given)
