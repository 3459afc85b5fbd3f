"""What every step of a chain is."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from bihrl.inference.objective.density import Density, Point


class Info(NamedTuple):
    """What happened in one step."""

    stats: dict[str, Any]  # for the result's ``sample_stats``
    outcomes: Any = None  # for the step's own `adapt`


class Tuning(NamedTuple):
    """How far tuning has come."""

    draw: int  # from 0
    length: int

    @classmethod
    def at(cls, draw: int, length: int) -> "Tuning | None":
        """Return None once tuning is over."""
        return cls(draw, length) if draw < length else None


class Step[Proposal](Protocol):
    """A Markov kernel that leaves a density as it is, whatever its `Proposal`.

    A step never changes, so chains may share it. A chain's whole state is its point, its generator and each step's
    proposal, which is plain data: arrays in named tuples. Points and proposals are replaced, and never altered.
    """

    def init(self, point: Point) -> Proposal:
        """Return the proposal before any tuning."""

    def step(self, rng: np.random.Generator, density: Density, point: Point, proposal: Proposal) -> tuple[Point, Info]:
        """Make one transition."""

    def adapt(
        self, rng: np.random.Generator, density: Density, point: Point, proposal: Proposal, info: Info, tuning: Tuning
    ) -> tuple[Point, Proposal]:
        """Learn from a transition. Only tuning calls this, so it is also free to move the point."""


def sweep(
    steps: list[Step[Any]],
    rng: np.random.Generator,
    density: Density,
    point: Point,
    proposals: list[Any],
    tuning: Tuning | None,
) -> tuple[Point, list[Any], dict[str, Any]]:
    """Make one draw, with each step in turn. Return the point, the proposals and the statistics."""
    stats: dict[str, Any] = {}
    proposals = list(proposals)
    for at, step in enumerate(steps):
        point, info = step.step(rng, density, point, proposals[at])
        stats |= info.stats
        if tuning:
            point, proposals[at] = step.adapt(rng, density, point, proposals[at], info, tuning)
    return point, proposals, stats
