"""Moves on a binary variable with a row for each member of a population."""

import numpy as np

from bihrl.inference.mcmc.populations import Population
from bihrl.inference.mcmc.steps.directions import Directions
from bihrl.inference.mcmc.steps.judge import Judge, Offer
from bihrl.inference.mcmc.steps.moves import NO_ITEM, propose, weights_for
from bihrl.inference.mcmc.steps.set_walk import default_proposals
from bihrl.inference.objective.density import Point
from bihrl.model.support.arrays import Bools, Floats, Ints

_FLIPS_A_SUCCESS = 4
_SWAPS_A_SUCCESS = 1
_PARENT_STEPS = 3
_LEAST_FOR_PARENTS = 3  # members in doubt; fewer do not hold a parent back
_LEAST_CORRELATION = 0.2  # of items that are also flipped together
_MOST_PAIRED_ITEMS = 1000
_SWAP = 0.5  # the first uniform number with which `propose` swaps


class _Record:
    """How often each member took a move while tuning. A likelihood is dear, so it is tried as often as it pays.

    The counts are kept apart for each *pattern* that the move starts from, so that a rare one is soon left again.
    """

    def __init__(self, n_members: int, n_patterns: int, tries_a_success: float) -> None:
        self._tries_a_success = tries_a_success
        self._members = np.arange(n_members)
        self._tried = np.ones((n_members, n_patterns))
        self._taken = np.full((n_members, n_patterns), 0.5)  # so that no member gives a move up altogether

    def chance(self, pattern: Ints | int) -> Floats:
        """Return each member's probability of trying the move."""
        at = self._members, pattern
        return np.minimum(self._tries_a_success * self._taken[at] / self._tried[at], 1)

    def note(self, pattern: Ints | int, is_tried: Bools, is_taken: Bools) -> None:
        self._tried[self._members, pattern] += is_tried
        self._taken[self._members, pattern] += is_taken


class _Flip:
    """A Gibbs step between each member's row as it is, and that row with `items` flipped.

    An item's rate in the population, and whether each member has it, would hold each other back. So once both
    likelihoods are known, such `parents` are moved with the choice summed out, and then the choice is drawn.
    """

    def __init__(self, name: str, items: list[int], parents: list[tuple[str, int]], n_members: int, tune: int) -> None:
        self._name = name
        self._items = items
        self._n_members = n_members
        self._record = _Record(n_members, 2 ** len(items), _FLIPS_A_SUCCESS)
        self._parents = [(name, entry, Directions(1, 1, tune * _PARENT_STEPS)) for name, entry in parents]

    def move(self, judge: Judge, rng: np.random.Generator, tune: bool) -> list[bool]:
        """Move the judge's point, and say whether each member who tried the flip took it."""
        flipped = {self._name: judge.point[self._name].copy()}
        rows = flipped[self._name].reshape(self._n_members, -1)
        pattern = self._pattern_of(rows)
        rows[:, self._items] ^= 1
        chance, chance_back = self._record.chance(pattern), self._record.chance(self._pattern_of(rows))
        is_tried = rng.random(self._n_members) < chance
        if not is_tried.any():
            return []
        log_hastings = np.log(chance_back / chance)
        if self._parents and is_tried.sum() >= _LEAST_FOR_PARENTS and not judge.in_turn:
            offer = judge.offer(flipped, is_tried, log_hastings)
            self._move_parents(offer, judge, rng, tune)
        else:
            offer = judge.offer(flipped, is_tried & judge.is_allowed(flipped), log_hastings)
        is_taken = judge.decide(offer, rng.logistic(size=self._n_members))
        if tune:
            self._record.note(pattern, is_tried, is_taken)
        return list(map(bool, is_taken[is_tried]))

    def _pattern_of(self, rows: Ints) -> Ints:
        return rows[:, self._items] @ 2 ** np.arange(len(self._items))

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
        self._swaps = _Record(population.size, 1, _SWAPS_A_SUCCESS)
        self._n_tuned = 0
        self._times_included = np.zeros(self._shape)
        self._early_rows: list[Bools] = []

    def move(self, judge: Judge, rng: np.random.Generator, *, tune: bool) -> dict[str, float]:
        """Move the judge's point, and return the share of tried moves that were taken."""
        outcomes = [is_taken for flip in self._flips for is_taken in flip.move(judge, rng, tune)]
        inclusion = (self._times_included + 0.5) / (self._n_tuned + 1)
        for _ in range(default_proposals(self._shape[1]) // 3 if self._shape[1] > 1 else 0):
            is_tried = rng.random(self._shape[0]) < self._swaps.chance(0)
            is_taken = self._swap(is_tried, inclusion, judge, rng)
            outcomes += is_taken[is_tried].tolist()
            if tune:
                self._swaps.note(0, is_tried, is_taken)
        if tune:
            self._learn_from(self._rows(judge.point))
        return {f"{self._name}_accepted": sum(outcomes) / max(len(outcomes), 1)}

    def _flip_of(self, items: list[int]) -> _Flip:
        parents = dict.fromkeys(parent for item in items for parent in self._parents[item])
        return _Flip(self._name, items, list(parents), self._shape[0], self._tune)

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
        offer = judge.offer({self._name: rows.reshape(judge.point[self._name].shape)}, is_made, log_hastings)
        return judge.decide(offer, rng.standard_exponential(len(rows)))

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


def _partners(rows: Bools) -> list[list[int]]:
    """Pair each item with the one that it is most correlated with, if any is."""
    with np.errstate(invalid="ignore", divide="ignore"):  # an item that never varied
        strength = np.nan_to_num(np.abs(np.corrcoef(rows, rowvar=False)))
    np.fill_diagonal(strength, 0)
    pairs = np.column_stack([np.arange(len(strength)), strength.argmax(axis=1)])
    return np.unique(np.sort(pairs[strength.max(axis=1) > _LEAST_CORRELATION]), axis=0).tolist()
