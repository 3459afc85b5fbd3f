"""Fits that are only a means: of part of the data, or of simulated data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pymc as pm

from bihrl.inference.fitting.laplace import Approximation
from bihrl.inference.fitting.methods import METROPOLIS, Fitter, Lengths, Start
from bihrl.inference.mcmc.chains import Chain
from bihrl.inference.objective.density import FAILURES, Density, Likelihood, Point
from bihrl.inference.results.kinds import Relabeller
from bihrl.model.agents.acting.draws import draw_rows
from bihrl.model.distributions.observations import only_planner
from bihrl.model.distributions.variants import choices_alone
from bihrl.model.kernels.rows import ABSENT, ACTION, TRAJECTORY, Rows
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.support.arrays import Bools, Floats


class Refit(NamedTuple):
    """One fit."""

    chains: list[Chain]
    approximation: Approximation | None

    @property
    def is_unsound(self) -> bool:
        """Whether it is an approximation that failed its check."""
        return self.approximation is not None and not self.approximation.is_sound

    @property
    def n_failures(self) -> int:
        """How many points were rejected because planning failed."""
        return sum(int(chain.stats[FAILURES][-1]) for chain in self.chains)

    @property
    def scores(self) -> Floats:
        """The log-likelihoods, [chain, draw, trajectory]."""
        return np.array([chain.scores[0] for chain in self.chains])


class Refitter:
    """A model of one planner's choices, without any step times, in a form that can be sent to other machines."""

    def __init__(self, model: pm.Model, caller: str, method: str = METROPOLIS, start: Start = None) -> None:
        model = choices_alone(model, caller)
        observation = only_planner(model, caller)
        self.fitter = Fitter(model, method, start)
        self.sampler = self.fitter.sampler
        self.relabeller = Relabeller.of(model)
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
        drawn = draw_rows(self.design, self.horizons, self.sampler.graph(point)[1].settings, rng)
        return point, as_recorded(drawn, self.rows)

    def fit(self, likelihood: Likelihood, lengths: Lengths, rng: np.random.Generator) -> Refit:
        """Run the chains, one after another if this is itself a piece of work."""
        rngs = rng.spawn(lengths.chains)
        return Refit(*self.fitter.run_chains([likelihood], lengths, rngs, 1 / lengths.chains))


def as_recorded(drawn: Rows, observed: Rows) -> Rows:
    """Forget, in place, the actions of those simulated trajectories whose originals have steps but no actions."""
    trajectory = observed[:, TRAJECTORY]
    is_blind = (np.bincount(trajectory) > 1) & (np.bincount(trajectory, observed[:, ACTION] != ABSENT) == 0)
    drawn[is_blind[drawn[:, TRAJECTORY]], ACTION] = ABSENT
    return drawn
