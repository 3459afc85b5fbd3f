"""Local moves on the discrete entries of each member of a population: indicators, kinds and depths."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bihrl.inference.mcmc.populations import Population
from bihrl.inference.mcmc.steps.members import adapt_parents, choose
from bihrl.inference.mcmc.steps.random_walk import Block, Directions
from bihrl.inference.mcmc.steps.set_walk import default_proposals
from bihrl.inference.mcmc.steps.step import Info, Tuning
from bihrl.inference.objective.density import Density, Point
from bihrl.model.support.arrays import Bools, Floats, Ints

_FLIPS_A_SUCCESS = 1.5
_FULL_DRAWS = 30  # of tuning, in which every column is tried
_SWAPS_A_SUCCESS = 0.5
_PARENT_WALKS_A_SUCCESS = 5  # entries that seldom change do not hold their parents back


class Acceptance(NamedTuple):
    """How often a move was tried and accepted while tuning. Planning is dear, so it is tried as often as it pays."""

    tried: Floats
    accepted: Floats

    @classmethod
    def untried(cls, *shape: int) -> Self:
        """Begin with no counts."""
        return cls(np.zeros(shape), np.zeros(shape))

    def chance(self, tries_a_success: float) -> Floats:
        """Return the probability of trying the move, which is never 0."""
        return np.minimum(tries_a_success * (self.accepted + 0.5) / (self.tried + 1), 1)

    def pooled(self) -> "Acceptance":
        """Add up all the counts."""
        return Acceptance._make(counts.sum() for counts in self)

    def counting(self, tried: np.ndarray, accepted: np.ndarray, tuning: Tuning) -> "Acceptance":
        """Add a draw's counts. Early draws fade, as the chain was still arriving."""
        kept = 1 - 1 / (tuning.draw + 2)
        return Acceptance(kept * self.tried + tried, kept * self.accepted + accepted)


class FlipProposal(NamedTuple):
    """For each column, its acceptance [member, level], so that a rare value is soon left, and its parents' steps."""

    acceptances: list[Acceptance]
    directions: list[Directions]
    shares: Floats  # [column], of the draws that try it


@dataclass(frozen=True)
class MemberFlips:
    """Changes of each entry of the variable `name` to another value, with its `parents` [column] moving too.

    After the first few, a draw tries only about this `share` of the columns. It favours those that change most often:
    the data leave them in doubt, so they and their parents hold each other back.
    """

    population: Population
    name: str
    columns: Ints
    parents: list[Block]
    share: float

    def init(self, point: Point) -> FlipProposal:
        """Try every flip."""
        n_levels = self.population.n_levels[self.columns[0]]
        acceptances = [Acceptance.untried(self.population.size, n_levels) for _ in self.columns]
        return FlipProposal(acceptances, list(map(Directions.untuned, self.parents)), np.ones(len(self.columns)))

    def step(
        self, rng: np.random.Generator, density: Density, point: Point, proposal: FlipProposal
    ) -> tuple[Point, Info]:
        """Go through the columns."""
        population = self.population
        members = np.arange(population.size)
        outcomes = {}
        for at in np.flatnonzero(rng.random(len(self.columns)) < proposal.shares).tolist():
            column, acceptance = self.columns[at], proposal.acceptances[at]
            has_parents = rng.random() < acceptance.pooled().chance(_PARENT_WALKS_A_SUCCESS)
            parents = (self.parents[at], proposal.directions[at]) if has_parents else None
            lowest, n_levels = population.lowest[column], population.n_levels[column]
            rows = population.read(point)
            level = rows[:, column].astype(int) - lowest
            other = (level + rng.integers(1, n_levels, population.size)) % n_levels
            rows[:, column] = lowest + other
            chances = acceptance.chance(_FLIPS_A_SUCCESS)[members, [level, other]]
            is_tried = rng.random(population.size) < chances[0]
            log_weights = _only_where(is_tried, np.log(chances))
            choice = choose(rng, density, point, population, [rows], log_weights, parents)
            point = choice.point
            outcomes[at] = is_tried[:, None] & (level[:, None] == range(n_levels)), choice
        n_tried = sum(is_tried.sum() for is_tried, _ in outcomes.values())
        share = sum(choice.has_moved.sum() for _, choice in outcomes.values()) / max(n_tried, 1)
        return point, Info({f"{self.name}_accepted": share}, outcomes)

    def adapt(
        self,
        rng: np.random.Generator,
        density: Density,
        point: Point,
        proposal: FlipProposal,
        info: Info,
        tuning: Tuning,
    ) -> tuple[Point, FlipProposal]:
        """Count the flips, and tune the parents' steps."""
        acceptances, directions = list(proposal.acceptances), list(proposal.directions)
        for at, (is_tried, choice) in info.outcomes.items():
            acceptances[at] = acceptances[at].counting(is_tried, is_tried & choice.has_moved[:, None], tuning)
            directions[at] = adapt_parents(self.parents[at], directions[at], point, choice, tuning)
        shares = proposal.shares
        if tuning.draw >= _FULL_DRAWS and self.share < 1:
            changes = 1 + np.array([each.accepted.sum() for each in acceptances])
            shares = self.share * changes / changes.mean()
        return point, FlipProposal(acceptances, directions, shares)


@dataclass(frozen=True)
class MemberSwaps:
    """Swaps of an indicator that is on for one that is off, among the `columns`, such as an option for a reward."""

    population: Population
    columns: Ints

    def init(self, point: Point) -> Acceptance:
        """Begin with no counts, [member]."""
        return Acceptance.untried(self.population.size)

    def step(
        self, rng: np.random.Generator, density: Density, point: Point, acceptance: Acceptance
    ) -> tuple[Point, Info]:
        """Try a few swaps. Each picks its two indicators at random, so the swap back is as likely."""
        population = self.population
        members = np.arange(population.size)
        counts = np.zeros((2, population.size))
        for _ in range(default_proposals(len(self.columns)) // 3):
            rows = population.read(point)
            is_on = rows[:, self.columns] == 1
            is_tried = rng.random(population.size) < acceptance.chance(_SWAPS_A_SUCCESS)
            is_tried &= is_on.any(axis=1) & ~is_on.all(axis=1)
            if not is_tried.any():
                continue
            keys = rng.random(is_on.shape) + is_on
            rows[members, self.columns[keys.argmax(axis=1)]] = 0
            rows[members, self.columns[keys.argmin(axis=1)]] = 1
            log_weights = _only_where(is_tried, np.zeros((2, population.size)))
            point, has_moved, _ = choose(rng, density, point, population, [rows], log_weights)
            counts += is_tried, has_moved
        return point, Info({}, counts)

    def adapt(
        self,
        rng: np.random.Generator,
        density: Density,
        point: Point,
        acceptance: Acceptance,
        info: Info,
        tuning: Tuning,
    ) -> tuple[Point, Acceptance]:
        """Count the swaps."""
        return point, acceptance.counting(info.outcomes[0], info.outcomes[1], tuning)


def _only_where(is_tried: Bools, log_weights: Floats) -> Floats:
    """Withdraw the second of two candidates from the members who do not try it."""
    return np.array([log_weights[0], np.where(is_tried, log_weights[1], -np.inf)])
