"""Metropolis decisions for all of a population's members at once."""

from typing import NamedTuple

import numpy as np

from bihrl.inference.mcmc.populations import Population
from bihrl.inference.objective.density import Density, Point
from bihrl.model.support.arrays import Bools, Floats
from bihrl.model.support.failures import report_failure


class Offer(NamedTuple):
    """Other rows for some members, with their likelihoods."""

    rows: Point  # some of the population's variables
    is_made: Bools  # [member]
    log_likelihoods: Floats  # [member]
    log_hastings: Floats  # [member], log P(the offer back) − log P(this offer)


class Judge:
    """Scores and decides offers during one draw, and keeps `point` up to date.

    Members who are not independent after all are judged `in_turn`, by the whole model's density.
    """

    def __init__(self, population: Population, point: Point, density: Density, *, in_turn: bool) -> None:
        self.point = point
        self.in_turn = in_turn
        self._population = population
        self._density = density
        self._log_likelihoods = population.log_likelihoods(point, density)

    def offer(self, rows: Point, is_made: Bools, log_hastings: Floats | float = 0) -> Offer:
        """Score the marked members' `rows`."""
        log_likelihoods = self._population.log_likelihoods(self._with(rows, is_made), self._density)[:-1]
        for _ in range(np.isnan(log_likelihoods).sum()):
            report_failure()
        log_likelihoods = np.where(np.isnan(log_likelihoods), -np.inf, log_likelihoods)
        return Offer(rows, is_made, log_likelihoods, np.broadcast_to(log_hastings, is_made.shape))

    def is_allowed(self, rows: Point) -> Bools:
        """Mark the members whose `rows` have a prior probability, and so are worth scoring."""
        return self._population.log_priors(self.point | rows)[0] > -np.inf

    def decide(self, offer: Offer, allowance: Floats) -> Bools:
        """Move the members who lose less log density by the offer than their `allowance`, and say which did."""
        if self.in_turn:
            return np.array([self._decide_one(offer, member, slack) for member, slack in enumerate(allowance)])
        staying, moving, _ = self._alternatives(offer)
        is_taken = offer.is_made & (moving + allowance > staying)
        self.point.update(self._with(offer.rows, is_taken))
        self._log_likelihoods[:-1][is_taken] = offer.log_likelihoods[is_taken]
        return is_taken

    def logp_undecided(self, offer: Offer) -> float:
        """Return the log density, summed over whether each member takes the offer."""
        staying, moving, rest = self._alternatives(offer)
        with np.errstate(invalid="ignore"):  # a NaN is rejected
            return rest + float(np.where(offer.is_made, np.logaddexp(staying, moving), staying).sum())

    def has_lost_track(self) -> bool:
        """Say whether a move has changed a likelihood that it did not change where the model was probed."""
        return not np.allclose(self._population.log_likelihoods(self.point, self._density), self._log_likelihoods)

    def _alternatives(self, offer: Offer) -> tuple[Floats, Floats, float]:
        """Return each member's log density without the offer and with it, and the rest of the prior's."""
        staying, rest = self._population.log_priors(self.point)
        moving, _ = self._population.log_priors(self.point | offer.rows)
        return staying + self._log_likelihoods[:-1], moving + offer.log_likelihoods + offer.log_hastings, rest

    def _decide_one(self, offer: Offer, member: int, allowance: float) -> bool:
        if not offer.is_made[member]:
            return False
        moved = self._with(offer.rows, np.arange(self._population.size) == member)
        if is_taken := self._density(moved) + offer.log_hastings[member] + allowance > self._density(self.point):
            self.point.update(moved)
        return is_taken

    def _with(self, rows: Point, is_moved: Bools) -> Point:
        moved = dict(self.point)
        for name, values in rows.items():
            moved[name] = moved[name].copy()
            moved[name][is_moved] = values[is_moved]
        return moved
