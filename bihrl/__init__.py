"""Bayesian inverse hierarchical reinforcement learning: infer what an agent wants (θ) and which skills it has (ω).

The names here are the public interface. The modules that define them are not.
"""

import importlib
from typing import TYPE_CHECKING, Any

from bihrl.model.runtime.caches import explaining_caches as _explaining_caches

if TYPE_CHECKING:
    from bihrl._public import *  # noqa: F403

__version__ = "0.5.0"


def __getattr__(name: str) -> Any:
    # PyMC and ArviZ take seconds to import, which `bihrl --help` should not wait for.
    if name == "__all__" or not name.startswith("_"):
        with _explaining_caches():
            public = importlib.import_module("bihrl._public")
        if name == "__all__" or name in public.__all__:
            return getattr(public, name)
    raise AttributeError(f"module 'bihrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]
