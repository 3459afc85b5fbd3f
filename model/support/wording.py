"""Numbers in messages."""

_UNITS = {"year": 31_557_600, "day": 86_400, "hour": 3600, "minute": 60}
_BYTES = {"TB": 1e12, "GB": 1e9, "MB": 1e6}


def count(number: int, one: str, many: str | None = None) -> str:
    """Write a number with its noun."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def duration(seconds: float) -> str:
    """Write a time in the largest unit of which it is at least one and a half."""
    fitting = ((unit, size) for unit, size in _UNITS.items() if seconds >= 1.5 * size)
    unit, size = next(fitting, ("second", 1))
    return count(max(round(seconds / size), 1), unit)


def size(n_bytes: float) -> str:
    """Write an amount of memory or of disk."""
    unit, scale = next(((unit, scale) for unit, scale in _BYTES.items() if n_bytes >= scale), ("kB", 1e3))
    return f"{n_bytes / scale:,.{int(n_bytes < 10 * scale)}f} {unit}"
