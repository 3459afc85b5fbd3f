"""Fits that are only a means: of part of the data, or of simulated data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pymc as pm

from bihrl.inference.chains import Chain, Sampler
from bihrl.inference.density import FAILURES, Density, Likelihood, Point
from bihrl.model.agent.draws import draw_rows
from bihrl.model.agent.scorer import Scorer
from bihrl.model.distributions.observations import only_planner
from bihrl.model.kernels.rows import ABSENT, ACTION, TRAJECTORY, Rows
from bihrl.model.support.arrays import Bools, Floats


class Lengths(NamedTuple):
    """How much to sample."""

    draws: int
    tune: int | None
    chains: int


class Refitter:
    """A model of one planner, without its labels."""

    def __init__(self, model: pm.Model, caller: str) -> None:
        observation = only_planner(model, caller)
        self.sampler = Sampler(model)
        self.design = observation.design
        self.horizons = observation.process.horizons
        self.rows = observation.encoded.rows

    def likelihood(self, rows: Rows, included: Bools | None = None) -> Likelihood:
        """Return the likelihood of a data set with the same starts."""
        return Likelihood(Scorer(self.design, rows), included)

    def prior_points(self, rng: np.random.Generator) -> Iterator[Point]:
        """Draw from the prior. As in a chain, a point that has no plan is passed over."""
        return self.sampler.prior_points(Density(self.sampler.graph, [self.likelihood(self.rows)]), rng)

    def simulate(self, rng: np.random.Generator) -> tuple[Point, Rows]:
        """Draw a point from the prior, and data from it. Actions are recorded where the real ones were."""
        point = next(self.prior_points(rng))
        drawn = draw_rows(self.design, self.horizons, self.sampler.graph(point)[1], rng)
        return point, as_recorded(drawn, self.rows)

    def fit(self, likelihood: Likelihood, lengths: Lengths, rng: np.random.Generator, share: float = 1) -> list[Chain]:
        """Run the chains one after another."""
        draws, tune = (lengths.draws, lengths.tune) if self.sampler.has_variables else (1, 0)
        return [
            self.sampler.chain([likelihood], draws, tune, chain_rng, share / lengths.chains)
            for chain_rng in rng.spawn(lengths.chains)
        ]


def as_recorded(drawn: Rows, observed: Rows) -> Rows:
    """Forget, in place, the actions of those simulated trajectories whose originals have steps but no actions."""
    trajectory = observed[:, TRAJECTORY]
    is_blind = (np.bincount(trajectory) > 1) & (np.bincount(trajectory, observed[:, ACTION] != ABSENT) == 0)
    drawn[is_blind[drawn[:, TRAJECTORY]], ACTION] = ABSENT
    return drawn


def failures_in(chains: list[Chain]) -> int:
    """Return how many points were rejected for having no likelihood."""
    return sum(int(chain.stats[FAILURES][-1]) for chain in chains)


def scores_of(chains: list[Chain]) -> Floats:
    """Return the log-likelihoods, [chain, draw, trajectory]."""
    return np.array([chain.scores[0] for chain in chains])
