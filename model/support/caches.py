"""Where bihrl keeps what it can fetch or make again."""

from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Return bihrl's folder in the user's cache."""
    return platformdirs.user_cache_path("bihrl")
