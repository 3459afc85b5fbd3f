"""The sizes past which work is refused before it starts. docs/performance.md lists them."""

from numbers import Integral

MAX_STATES = 2_000_000  # in one world
MAX_OPTIONS = 10_000
MAX_OPTION_ENTRIES = 50_000_000  # in one option's model, and in all of them together at four times this
MAX_TABLE_ENTRIES = 250_000_000  # in any dense table, at 8 bytes each
MAX_ROWS = 50_000_000  # visited states, observed or simulated
MAX_FILE_BYTES = 1_000_000_000


def require_within(count: int, limit: int, what: str, advice: str = "") -> None:
    """Refuse a count that passes its limit."""
    if count > limit:
        raise ValueError(f"{count:,} {what} pass the limit of {limit:,}" + (f"; {advice}" if advice else ""))


def as_count(given: object, argument: str, *, least: int) -> int:
    """Check a whole number."""
    if not isinstance(given, Integral) or isinstance(given, bool) or int(given) < least:
        raise ValueError(f"{argument} must be a whole number of at least {least}, not {given!r}")
    return int(given)
