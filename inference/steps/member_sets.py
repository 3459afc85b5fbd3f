"""Moves on a binary variable with a row for each member of a population."""

import numpy as np

from bihrl.inference.density import Point
from bihrl.inference.populations import Population
from bihrl.inference.steps.directions import Directions
from bihrl.inference.steps.judge import Judge, Offer
from bihrl.inference.steps.moves import NO_ITEM, propose, weights_for
from bihrl.inference.steps.set_walk import default_proposals
from bihrl.model.support.arrays import Bools, Floats, Ints

_FLIPS_A_SUCCESS = 4
_SWAPS_A_SUCCESS = 1
_PARENT_STEPS = 3
_LEAST_FOR_PARENTS = 3  # members in doubt; fewer do not hold a parent back
_LEAST_CORRELATION = 0.2  # of items that are also flipped together
_MOST_PAIRED_ITEMS = 1000
_SWAP = 0.5  # the first uniform number with which `propose` swaps


class _Record:
    """How often each member took a move while tuning. A likelihood is dear, so it is tried as often as it pays."""

    def __init__(self, n_members: int, tries_a_success: float) -> None:
        self._tries_a_success = tries_a_success
        self._tried = np.ones(n_members)
        self._taken = np.full(n_members, 0.5)  # so that no member gives a move up altogether

    def draw(self, rng: np.random.Generator) -> Bools:
        return rng.random(len(self._tried)) * self._tried < self._tries_a_success * self._taken

    def note(self, is_tried: Bools, is_taken: Bools) -> None:
        self._tried += is_tried
        self._taken += is_taken


class _Flip:
    """A Gibbs step between each member's row as it is, and that row with `items` flipped.

    An item's rate in the population, and whether each member has it, would hold each other back. So once both
    likelihoods are known, such `parents` are moved with the choice summed out, and then the choice is drawn.
    """

    def __init__(self, items: list[int], parents: list[tuple[str, int]], n_members: int, tune: int) -> None:
        self.items = items
        self.record = _Record(n_members, _FLIPS_A_SUCCESS)
        self._parents = [(name, entry, Directions(1, 1, tune * _PARENT_STEPS)) for name, entry in parents]

    def decide(self, flipped: Point, is_tried: Bools, judge: Judge, rng: np.random.Generator, tune: bool) -> Bools:
        if self._parents and is_tried.sum() >= _LEAST_FOR_PARENTS and not judge.in_turn:
            offer = judge.offer(flipped, is_tried)
            self._move_parents(offer, judge, rng, tune)
        else:
            offer = judge.offer(flipped, is_tried & judge.is_allowed(flipped))
        return judge.decide(offer, rng.logistic(size=len(is_tried)))

    def _move_parents(self, offer: Offer, judge: Judge, rng: np.random.Generator, tune: bool) -> None:
        point = judge.point
        logp = judge.logp_undecided(offer)
        for name, entry, directions in _PARENT_STEPS * self._parents:
            before = point[name]
            point[name] = before.copy()
            point[name].reshape(-1)[entry] += directions.step(0, rng).item()
            proposed = judge.logp_undecided(offer)
            if is_taken := proposed + rng.standard_exponential() > logp:
                logp = proposed
            else:
                point[name] = before
            if tune:
                directions.rescale(0, is_taken)
                directions.learn_from(point[name].take([[entry]]))


class MemberSets:
    """Flips of each item, flips of the pairs of items that go together or stand in for each other, and swaps."""

    def __init__(self, name: str, population: Population, point: Point, tune: int) -> None:
        self._name = name
        self._tune = tune
        self._shape = population.size, point[name].size // population.size
        self._parents = population.parents_by_item(name, point)
        self._flips = [self._flip_of([item]) for item in range(self._shape[1])]
        self._swaps = _Record(population.size, _SWAPS_A_SUCCESS)
        self._n_tuned = 0
        self._times_included = np.zeros(self._shape)
        self._early_rows: list[Bools] = []

    def move(self, judge: Judge, rng: np.random.Generator, *, tune: bool) -> dict[str, float]:
        """Move the judge's point, and return the share of tried moves that were taken."""
        outcomes = []
        for flip in self._flips:
            if (is_tried := flip.record.draw(rng)).any():
                rows = self._rows(judge.point)
                rows[:, flip.items] ^= 1
                is_taken = flip.decide(self._as_variable(rows, judge.point), is_tried, judge, rng, tune)
                outcomes += is_taken[is_tried].tolist()
                if tune:
                    flip.record.note(is_tried, is_taken)
        inclusion = (self._times_included + 0.5) / (self._n_tuned + 1)
        for _ in range(default_proposals(self._shape[1]) // 3 if self._shape[1] > 1 else 0):
            is_tried = self._swaps.draw(rng)
            is_taken = self._swap(is_tried, inclusion, judge, rng)
            outcomes += is_taken[is_tried].tolist()
            if tune:
                self._swaps.note(is_tried, is_taken)
        if tune:
            self._learn_from(self._rows(judge.point))
        return {f"{self._name}_accepted": sum(outcomes) / max(len(outcomes), 1)}

    def _flip_of(self, items: list[int]) -> _Flip:
        parents = dict.fromkeys(parent for item in items for parent in self._parents[item])
        return _Flip(items, list(parents), self._shape[0], self._tune)

    def _swap(self, is_tried: Bools, inclusion: Floats, judge: Judge, rng: np.random.Generator) -> Bools:
        rows = self._rows(judge.point)
        is_made = is_tried.copy()
        log_hastings = np.zeros(len(rows))
        for member in np.flatnonzero(is_tried):
            uniforms = np.array([_SWAP, *rng.random(2)])
            weights = weights_for(inclusion[member])
            *items, log_hastings[member] = propose(rows[member], rows.shape[1], *weights, uniforms)
            is_made[member] = NO_ITEM not in items
            rows[member, items] ^= is_made[member]
        if not is_made.any():
            return is_made
        offer = judge.offer(self._as_variable(rows, judge.point), is_made)
        return judge.decide(offer, log_hastings + rng.standard_exponential(len(rows)))

    def _learn_from(self, rows: Ints) -> None:
        self._times_included += rows
        self._n_tuned += 1
        if self._n_tuned <= self._tune // 4 and 1 < self._shape[1] <= _MOST_PAIRED_ITEMS:
            self._early_rows.append(rows.astype(bool))
        elif self._early_rows:
            self._flips += map(self._flip_of, _partners(np.concatenate(self._early_rows)))
            self._early_rows = []

    def _rows(self, point: Point) -> Ints:
        return point[self._name].reshape(self._shape).copy()

    def _as_variable(self, rows: Ints, point: Point) -> Point:
        return {self._name: rows.reshape(point[self._name].shape)}


def _partners(rows: Bools) -> list[list[int]]:
    """Pair each item with the one that it is most correlated with, if any is."""
    with np.errstate(invalid="ignore", divide="ignore"):  # an item that never varied
        strength = np.nan_to_num(np.abs(np.corrcoef(rows, rowvar=False)))
    np.fill_diagonal(strength, 0)
    pairs = np.column_stack([np.arange(len(strength)), strength.argmax(axis=1)])
    return np.unique(np.sort(pairs[strength.max(axis=1) > _LEAST_CORRELATION]), axis=0).tolist()
