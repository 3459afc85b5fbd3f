"""A search for each member's likeliest rows. One evaluation scores a row for every member."""

from collections.abc import Callable

import numpy as np
from scipy.special import log_softmax

from bihrl.inference.mcmc.expansion import NO_ROW, Rows
from bihrl.inference.mcmc.row_space import RowSpace
from bihrl.inference.objective.density import Density, Point
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.arrays import Bools, Floats, Ints

_MOST_ROWS = 96  # for each member
_COVERAGE = 0.99  # of the tempered scores, on average, that the rows kept must have
_N_COMMONEST = 64  # of the population's rows, which are scored for every member
_NEIGHBOURS_EACH = 24  # that are drawn, with repeats
_TRIES = 6  # for a neighbour that has not been scored: so many of the better rows, and then as many of any
_RARER, _SHARE_IF_RARER = 1.05, 0.25  # in log odds, and of the probability
_TEMPERING = 0.7  # of the scores, which hold for one value of what is shared


def likeliest_rows(
    rng: np.random.Generator,
    density: Density,
    point: Point,
    space: RowSpace,
    recent: list[Point],
    draws: Rows,
    earlier: Rows,
    n_probable: int,
) -> tuple[Rows, Bools]:
    """Score the empty row, the `_borrowed_rows`, and each member's own `earlier` rows and draws.

    A neighbour takes the place of any repeat. A row's prior is averaged over what was shared in `recent` draws. Return
    the best, in order, and which of them were scored, [member, row].
    """
    population, present, n_levels = space.population, space.population.read(point), space.n_levels
    members, reals_at = np.arange(population.size), _regression(draws)
    if not len(n_levels):
        return Rows(draws.levels[:, :1], reals_at(draws.levels[:, :1])), np.ones((len(members), 1), bool)

    def score(levels: Ints, is_new: Bools) -> Floats:
        checkpoint(0)
        rows = np.where(is_new[:, None], space.joined(present, levels, reals_at(levels[:, None])[:, 0]), present)
        moved = point | population.values_of(rows, point)
        log_priors = np.logaddexp.reduce([population.log_priors(moved | shared)[0] for shared in recent])
        found = log_priors + population.log_likelihoods(density, moved)[:-1]
        return np.where(is_new & np.isfinite(found), _TEMPERING * found, NO_ROW)

    borrowed = np.tile(_borrowed_rows(rng, point, space, draws, n_probable), (population.size, 1, 1))
    pool = np.concatenate([0 * borrowed[:, :1], borrowed, earlier.levels, draws.levels], axis=1)
    scores = np.full(pool.shape[:2], NO_ROW)
    hashing = rng.integers(2**62, size=len(n_levels))
    for at in range(pool.shape[1]):
        tries = pool[:, at, None]
        if at:
            better = pick_rows(rng, _log_shares(scores[:, :at], pool[:, :at]), _TRIES)
            near = np.hstack([better, rng.integers(at, size=better.shape)])
            tries = np.concatenate([tries, space.neighbours(rng, pool[members[:, None], near])], axis=1)
        is_new = ((tries @ hashing)[..., None] != (pool[:, :at] @ hashing)[:, None]).all(axis=2)
        pool[:, at] = tries[members, is_new.argmax(axis=1)]
        if is_new.any():
            scores[:, at] = score(pool[:, at], is_new.any(axis=1))

    log_shares = _log_shares(scores, pool)
    order = np.argsort(-log_shares, axis=1)
    covered = np.exp(log_shares[members[:, None], order]).mean(axis=0).cumsum()
    best = members[:, None], order[:, : min(int(covered.searchsorted(_COVERAGE)) + 1, _MOST_ROWS)]
    return Rows(pool[best], reals_at(pool[best])), scores[best] > NO_ROW


def pick_rows(rng: np.random.Generator, log_weights: Floats, count: int) -> Ints:
    """Draw [member, count] rows, by `log_weights` [member, row]."""
    totals = np.exp(log_weights - log_weights.max(axis=1, keepdims=True)).cumsum(axis=1)
    return (totals[:, None] <= rng.random((len(totals), count, 1)) * totals[:, None, -1:]).sum(axis=2)


def _borrowed_rows(rng: np.random.Generator, point: Point, space: RowSpace, draws: Rows, n_probable: int) -> Ints:
    """Return the commonest of all the `draws`, and so many of their neighbours, by their prior."""
    distinct, counts = np.unique(np.concatenate(draws.levels), axis=0, return_counts=True)
    commonest = distinct[np.argsort(-counts, stable=True)[:_N_COMMONEST]]
    if not n_probable:
        return commonest
    near = np.unique(space.neighbours(rng, np.tile(commonest, (_NEIGHBOURS_EACH, 1))), axis=0)
    near = near[(near[:, None] != commonest).any(axis=2).all(axis=1)]
    population, present = space.population, space.population.read(point)

    def log_priors(levels: Ints) -> Floats:
        rows = space.joined(present, np.resize(levels, draws.levels[:, 0].shape), present[:, space.real])
        return population.log_priors(point | population.values_of(rows, point))[0]

    batches = np.split(near, range(population.size, len(near), population.size))  # a row for each member
    baseline = log_priors(commonest[:1])
    with np.errstate(invalid="ignore"):
        odds = np.concatenate([(log_priors(batch) - baseline)[: len(batch)] for batch in batches])
    return np.vstack([commonest, near[np.argsort(-odds, stable=True)[:n_probable]]])


def _log_shares(scores: Floats, levels: Ints) -> Floats:
    """Share out each member's probability among its rows, a part of it as if indicators were rarer.

    Where nearly everybody has some skills, rows without them seem hopeless. A chain needs them for the rates to fall.
    """
    as_now, if_rarer = log_softmax([scores, scores - _RARER * levels.sum(axis=2)], axis=2)
    return np.logaddexp(np.log1p(-_SHARE_IF_RARER) + as_now, np.log(_SHARE_IF_RARER) + if_rarer)


def _regression(draws: Rows) -> Callable[[Ints], Floats]:
    """Predict each member's reals at other levels, by ridge regression within members: skills may change β."""
    mean_levels, mean_reals = draws.levels.mean(axis=1, keepdims=True), draws.reals.mean(axis=1, keepdims=True)
    x, y = np.concatenate(draws.levels - mean_levels), np.concatenate(draws.reals - mean_reals)
    coefficients = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)
    return lambda levels: (mean_reals + (levels - mean_levels) @ coefficients).astype(draws.reals.dtype)
