"""Where bihrl keeps what it can make again, and what to say when it or its compilers cannot write their caches."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

# By a pattern in the errors that each compiler raises on import.
_REMEDIES = {
    "no locator available": "Numba cannot write its cache; set NUMBA_CACHE_DIR to a folder that you can write in",
    r"compiledir|\.pytensor\b": "PyTensor cannot write its cache; set PYTENSOR_FLAGS to base_compiledir=FOLDER",
}


def cache_folder() -> Path:
    """Return bihrl's folder in the user's cache."""
    try:
        return platformdirs.user_cache_path("bihrl", ensure_exists=True)
    except OSError as error:
        raise OSError(f"cannot make {error.filename}; set XDG_CACHE_HOME to a folder that you can write in") from None


@contextmanager
def explaining_caches() -> Iterator[None]:
    """Name the variable to set, if a compiler that this block imports has nowhere to write."""
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        for words, remedy in _REMEDIES.items():
            if re.search(words, str(error)):
                raise OSError(remedy) from error
        raise
