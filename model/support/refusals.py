"""How a refusal of bad input is told from a fault in bihrl. Both may be a ``ValueError``."""

import linecache
import traceback


def is_refusal(error: BaseException) -> bool:
    """Say whether bihrl raised this ``ValueError`` on purpose, and not NumPy or Python in the course of its work."""
    if not isinstance(error, ValueError):
        return False
    *_, (frame, line_number) = traceback.walk_tb(error.__traceback__)
    line = linecache.getline(frame.f_code.co_filename, line_number).strip()  # none, if it ran on another machine
    return frame.f_globals.get("__name__", "").startswith("bihrl.") and (not line or line.startswith("raise "))
