"""Ready-made sets of candidate options.

Give those that look at data the training trajectories alone, or a held-out score will flatter them.
"""

from bihrl.analysis.discovery.skill_file import discovered
from bihrl.model.options.candidates import (
    bottlenecks,
    clusters,
    every_state,
    frequent_sequences,
    most_visited,
    with_crossing,
)

__all__ = [
    "bottlenecks",
    "clusters",
    "discovered",
    "every_state",
    "frequent_sequences",
    "most_visited",
    "with_crossing",
]
