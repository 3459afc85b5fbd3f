"""How much room a fit's draws take."""

import math
from typing import NamedTuple, Self

import pymc as pm

from bihrl.model.distributions.observations import observation_of, planners_of
from bihrl.model.distributions.tensors import shape_of
from bihrl.model.runtime.limits import require_memory

_NUMBER_BYTES = 8
_COPIES = 3  # in the chains, in the result, and in what is written or analysed
_DRAW_BYTES = 1500  # its statistics, and Python's own records of it while its chain runs
_EMPTY_FILE_BYTES = 40_000


class Footprint(NamedTuple):
    """The numbers in one draw."""

    n_values: int
    n_scores: int

    @classmethod
    def of(cls, model: pm.Model) -> Self:
        """Count a model's."""
        n_values = sum(math.prod(shape_of(rv)) for rv in model.free_RVs)
        return cls(n_values, sum(len(observation_of(model, rv).trajectories) for rv in planners_of(model)))

    def in_memory(self, n_draws: int) -> int:
        """Estimate the most bytes that so many draws take at once."""
        return n_draws * (_DRAW_BYTES + _COPIES * _NUMBER_BYTES * (self.n_values + self.n_scores))

    def require_memory(self, chains: int, draws: int) -> None:
        """Refuse more draws than this machine could hold."""
        require_memory(self.in_memory(chains * draws), f"{chains:,} × {draws:,} draws", "take fewer")

    def on_disk(self, n_draws: int) -> int:
        """Return the bytes that the draws take while they are being saved."""
        return _EMPTY_FILE_BYTES + n_draws * _NUMBER_BYTES * (self.n_values + self.n_scores)
