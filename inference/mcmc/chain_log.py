"""A chain's draws as they come, saved in blocks. With each goes all that the chain needs to go on from its end."""

import operator
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bihrl.inference.objective.density import Density, Point
from bihrl.model.runtime.store import Store
from bihrl.model.support.arrays import Floats

_LEAST_SECONDS = 1.0  # between saves
_SHARE_AT_RISK = 0.02  # of a long chain's time so far


class Chain(NamedTuple):
    """A chain's draws. Each array's first axis is the draw."""

    values: dict[str, np.ndarray]  # of the free and the deterministic variables
    scores: list[Floats]  # for each planner, [draw, trajectory]
    stats: dict[str, Any]

    @classmethod
    def of_draws(cls, draws: Sequence["Chain"]) -> "Chain":
        """Stack single draws, whose arrays have no first axis yet."""
        values, scores, stats = zip(*draws, strict=True)
        return cls(stacked(values), list(map(np.array, zip(*scores, strict=True))), stacked(stats))

    @classmethod
    def joined(cls, chains: Sequence["Chain"]) -> "Chain":
        """Put chains end to end."""
        values, scores, stats = zip(*chains, strict=True)
        return cls(_end_to_end(values), list(map(np.concatenate, zip(*scores, strict=True))), _end_to_end(stats))


class ChainState(NamedTuple):
    """Where a chain stands between two draws."""

    n_made: int  # tuning draws too
    point: Point
    proposals: list[Any]  # of each step
    rng: np.random.Generator


class ChainLog:
    """The draws of a chain, which goes on from the last state that `store` holds, or else from what `begin` gives."""

    def __init__(self, begin: Callable[[], ChainState], density: Density, store: Store | None) -> None:
        self._store = store
        self._density = density
        self._blocks: list[Chain] = []
        self._draws: list[Chain] = []
        self._earlier_failures = dict.fromkeys(density.failures(), 0)
        self._began = self._saved_at = time.monotonic()
        state: ChainState | None = None
        while store:
            try:
                blocks, later, self._earlier_failures = store.get(_name_after(state.n_made if state else 0))
            except KeyError:
                break
            state = later._replace(proposals=state.proposals) if state and not later.proposals else later
            self._blocks += blocks
        self.state: ChainState = state or begin()

    def failures(self) -> dict[str, int]:
        """Return the counts of `Density.failures`, over all the runs that this chain has taken."""
        return {name: count + self._earlier_failures[name] for name, count in self._density.failures().items()}

    def add(self, draw: Chain) -> None:
        """Take one draw."""
        self._draws.append(draw)

    def save_if_due(self, state: ChainState) -> None:
        """Save the latest draws, and the state that they led to."""
        now = time.monotonic()
        if not self._store or now - self._saved_at < max(_LEAST_SECONDS, _SHARE_AT_RISK * (now - self._began)):
            return
        name = _name_after(self.state.n_made)
        # Proposals may be large, and stay the same after tuning.
        has_proposals = self.state.n_made > 0 and all(map(operator.is_, state.proposals, self.state.proposals))
        self.state = state
        saved = state._replace(proposals=[]) if has_proposals else state
        self._store.keep(name, (self._close_block(), saved, self.failures()))
        self._saved_at = time.monotonic()

    def whole(self) -> Chain:
        """Return all the draws."""
        self._close_block()
        return Chain.joined(self._blocks)

    def _close_block(self) -> list[Chain]:
        latest = [Chain.of_draws(self._draws)] if self._draws else []
        self._blocks += latest
        self._draws = []
        return latest


def stacked(rows: Sequence[dict[str, Any]]) -> dict[str, np.ndarray]:
    """Join dictionaries along a new first axis. Only the keys that all have are kept, as chains' steps may differ."""
    return {name: np.array([row[name] for row in rows]) for name in rows[0] if all(name in row for row in rows)}


def _name_after(n_made: int) -> str:
    """Name a block by its start, so that blocks from different runs can only be joined where they meet."""
    return f"from-{n_made}"


def _end_to_end(parts: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
