"""Moves of what is shared, with the members' discrete entries all but summed out.

Given everybody's sets, a habit or a rate is known far better than the data alone can tell, so steps that hold the sets
still must be short. Here each member's row is the Gumbel-max choice among the rows of an `Expansion`. With the Gumbel
noise held still, the rows follow the shared variables: a non-centred parameterisation (Papaspiliopoulos, Roberts &
Sköld 2007). The walk runs on the expansion's likelihood, and one true evaluation then corrects for that: a surrogate
transition (Liu 2001, section 9.4.3). A poor expansion costs speed, and never exactness.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bihrl.inference.mcmc.expansion import NO_ROW, Anchor, Expansion, carry_rows, log_densities, offsets_of
from bihrl.inference.mcmc.row_space import RowSpace, hamming_distances, steps_for
from bihrl.inference.mcmc.steps.member_flips import Acceptance
from bihrl.inference.mcmc.steps.member_rows import MemberRows, RowProposal
from bihrl.inference.mcmc.steps.random_walk import Block, Directions, RandomWalk, walk
from bihrl.inference.mcmc.steps.step import Info, Tuning
from bihrl.inference.objective.curvature import central_differences, covariance_of
from bihrl.inference.objective.density import Density, Point
from bihrl.model.support.arrays import Bools, Floats, log_sum_of_rows

_STEPS, _SWEEPS = 60, (2, 4)  # a walk takes about so many steps, in between so many sweeps
_PLANNED_SWEEPS = 3  # more, over the few axes that are no hyperparameters, as those mix slowest
_AIM = 0.42  # of acceptance; longer steps seldom leave the mode, which the folded R-hat of some rate then shows
_LEAST_CURVATURE = 0.03  # over a difference's step: a direction may be three times as wide as the recent draws were
_ACCEPTANCES, _CHANCES = (0.2, 0.55), (1, 0.01)  # the chance of the plain walks, by the others' lower acceptance


class MarginalProposal(NamedTuple):
    """Those of the parts, and the acceptance of the rows and of the walk."""

    rows: RowProposal
    directions: Directions
    plain: list[Directions]
    acceptance: Acceptance


class _Outcomes(NamedTuple):
    rows: Info
    steps: Bools | None  # as `walk` returns them
    is_accepted: bool
    plain: list[Info]


@dataclass(frozen=True)
class MarginalWalk:
    """The step `rows`, which finds the expansion; a walk on `block`; and the `plain` walks, as often as those fail."""

    rows: MemberRows
    block: Block
    plain: list[RandomWalk]

    def init(self, point: Point) -> MarginalProposal:
        """Begin with no expansion, and so with the plain walks alone."""
        plain = [each.init(point) for each in self.plain]
        return MarginalProposal(self.rows.init(point), Directions.untuned(self.block), plain, Acceptance.untried(2))

    def step(
        self, rng: np.random.Generator, density: Density, point: Point, proposal: MarginalProposal
    ) -> tuple[Point, Info]:
        """Take the three in turn."""
        point, by_rows = self.rows.step(rng, density, point, proposal.rows)
        steps, is_accepted, chance, plain = None, False, 1.0, []
        if expansion := proposal.rows.expansion:
            point, steps, is_accepted = self._walk(rng, density, point, expansion, proposal.directions)
            chance = np.interp(proposal.acceptance.chance(1).min(), _ACCEPTANCES, _CHANCES)
        if rng.random() < chance:
            for each, directions in zip(self.plain, proposal.plain, strict=True):
                point, info = each.step(rng, density, point, directions)
                plain.append(info)
        stats = by_rows.stats | {"marginal_accepted": is_accepted}
        return point, Info(stats, _Outcomes(by_rows, steps, is_accepted, plain))

    def adapt(
        self,
        rng: np.random.Generator,
        density: Density,
        point: Point,
        proposal: MarginalProposal,
        info: Info,
        tuning: Tuning,
    ) -> tuple[Point, MarginalProposal]:
        """Tune each part that ran."""
        outcomes, (rows, directions, plain, acceptance) = info.outcomes, proposal
        point, rows = self.rows.adapt(rng, density, point, rows, outcomes.rows, tuning)
        if outcomes.steps is not None:
            directions = directions.scaled(self.block.read(point), outcomes.steps, _AIM)
            accepted = np.array([outcomes.rows.outcomes.mean(), outcomes.is_accepted])
            acceptance = acceptance.counting(np.ones(2), accepted, tuning)
        if rows.expansion and rows.expansion is not proposal.rows.expansion:
            directions = self._directions_for(rng, rows.expansion, point, rows.recent)
            acceptance = Acceptance.untried(2)
        if outcomes.plain:
            parts = zip(self.plain, plain, outcomes.plain, strict=True)
            plain = [each.adapt(rng, density, point, tuned, by, tuning)[1] for each, tuned, by in parts]
        return point, MarginalProposal(rows, directions, plain, acceptance)

    def _walk(
        self, rng: np.random.Generator, density: Density, point: Point, expansion: Expansion, directions: Directions
    ) -> tuple[Point, Bools, bool]:
        """Return the point, which steps the surrogate accepted, and whether the true density accepted their end."""
        space, n_axes = self.rows.space, self.block.shape[1]
        surrogate = _Surrogate(rng, space, expansion, point)
        sweeps = np.tile(np.arange(n_axes), np.clip(_STEPS // n_axes, *_SWEEPS))
        order = np.r_[sweeps, np.tile(np.arange(space.n_planned), _PLANNED_SWEEPS)]
        moved, _, steps = walk(rng, surrogate, point, self.block, directions.taken(order), 1, is_reversible=True)
        start, end = surrogate.carried(point), surrogate.carried(moved)
        is_accepted = bool(end.error(density) + rng.standard_exponential() > start.error(density))
        return end.point if is_accepted else point, steps[..., : len(sweeps)].reshape(-1, 1, n_axes), is_accepted

    def _directions_for(
        self, rng: np.random.Generator, expansion: Expansion, point: Point, recent: list[Point]
    ) -> Directions:
        """Suit the curvature of the surrogate with the rows summed out, at the mean of the `recent` draws."""
        surrogate = _Surrogate(rng, self.rows.space, expansion, point)
        positions = np.concatenate([self.block.read(shared) for shared in recent])
        to_centre = positions.mean(axis=0) - self.block.read(point)
        steps = steps_for(positions.std(axis=0))

        def summed_out(offset: Floats) -> Floats:
            moved, log_jacobian = self.block.shifted(point, to_centre + offset)
            return np.array([surrogate(moved, keeps_rows=True) + log_jacobian])

        with np.errstate(invalid="ignore"):
            hessian = np.nan_to_num(central_differences(summed_out, np.diag(steps))[1], posinf=0, neginf=0)
        return Directions.of_covariance(covariance_of(hessian, _LEAST_CURVATURE) * np.outer(steps, steps))


class _Carried(NamedTuple):
    point: Point
    logp: float  # with the expansion's likelihood
    log_share: float  # the probability of the members' choices of rows

    def error(self, density: Density) -> float:
        """Return the true log density, less the surrogate's."""
        return density(self.point) - self.logp


class _Surrogate:
    """The log density of what is shared, with the members carried along from `start`, by the expansion's likelihood.

    A member whose row is not in the expansion keeps it, and the nearest stands in for it.
    """

    def __init__(self, rng: np.random.Generator, space: RowSpace, expansion: Expansion, start: Point) -> None:
        self._space = space
        rows = space.population.read(start)
        known_levels, centres = expansion.rows
        distances = hamming_distances(known_levels, space.split(rows)[0])
        distances[expansion.log_density == NO_ROW] = np.inf
        nearest = np.arange(len(rows)), distances.argmin(axis=1)
        is_nearest = nearest[1][:, None] == np.arange(distances.shape[1])
        is_allowed = is_nearest | (distances[nearest] == 0)[:, None]
        self._expansion = expansion._replace(log_density=np.where(is_allowed, expansion.log_density, -np.inf))
        shared = space.read_shared(start) - expansion.origin
        residuals = np.ascontiguousarray(rows[:, space.real] - centres[nearest] - expansion.regression @ shared)

        # Draw the noise given that the present row wins: exponential clocks, of which its own rings first.
        scores = log_densities(self._expansion, offsets_of(expansion, residuals, shared))
        times = rng.standard_exponential(scores.shape)
        first = scores + (np.log(times[nearest]) - log_sum_of_rows(scores))[:, None]
        noise = -np.where(is_nearest, first, np.log(np.exp(first) + times))
        self._anchor = Anchor(rows, space.discrete, space.real, nearest[1], shared, residuals, noise)

    def __call__(self, point: Point, *, keeps_rows: bool = False) -> float:
        carried = self.carried(point, keeps_rows=keeps_rows)
        return carried.logp - carried.log_share

    def carried(self, point: Point, *, keeps_rows: bool = False) -> _Carried:
        """Give the members the rows that go with what is shared at `point`, or only the reals."""
        population, expansion, anchor = self._space.population, self._expansion, self._anchor
        if keeps_rows:
            is_nearest = anchor.nearest[:, None] == np.arange(anchor.noise.shape[1])
            anchor = anchor._replace(noise=np.where(is_nearest, 0, -np.inf))
        shared = self._space.read_shared(point) - expansion.origin
        rows, log_share, log_likelihood = carry_rows(expansion, anchor, shared)
        point = point | population.values_of(rows, point)
        by_member, rest = population.log_priors(point)
        return _Carried(point, by_member.sum() + rest + log_likelihood, log_share)
