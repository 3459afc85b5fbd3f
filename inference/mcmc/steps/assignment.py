"""Which steps move which variables."""

from collections.abc import Collection
from typing import Any

import numpy as np

from bihrl.inference.mcmc.coordinates import REAL, Coordinates, blocks_of
from bihrl.inference.mcmc.populations import Population
from bihrl.inference.mcmc.row_space import RowSpace
from bihrl.inference.mcmc.steps.integer_walk import IntegerWalk
from bihrl.inference.mcmc.steps.marginal_walk import MarginalWalk
from bihrl.inference.mcmc.steps.member_flips import MemberFlips, MemberSwaps
from bihrl.inference.mcmc.steps.member_rows import MemberRows
from bihrl.inference.mcmc.steps.random_walk import Block, RandomWalk
from bihrl.inference.mcmc.steps.set_walk import SetWalk
from bihrl.inference.mcmc.steps.step import Step
from bihrl.inference.mcmc.structure import Structure
from bihrl.model.support.arrays import Bools

_FEW_REALS = 2  # in a member's row; the proposals of whole rows then do half the random walk's work
# A table of a member's likeliest rows covers this many discrete entries well, and leaves less for local moves to do.
_FEW_DISCRETE = 12
_FEW_FLIPS, _FEWEST_FLIPS = 1.5, 0.15  # columns of each variable that a draw then tries


def local_steps(structure: Structure, held: Collection[str] = ()) -> list[Step[Any]]:
    """Return the steps of a sweep: on discrete entries, whole rows and reals. None moves what is `held`."""
    shared = {name: levels for name, levels in structure.shared.items() if name not in held}
    hyperparameters = structure.coordinates_of({name: REAL for name in structure.hyperparameters if name in shared})
    steps: list[Step[Any]] = []
    rows, walks = [], []
    is_real_parent = np.zeros(len(hyperparameters), bool)
    for population in structure.populations:
        is_parent = population.parents_by_column(hyperparameters, structure.probes)
        is_real_parent |= is_parent[population.n_levels == REAL].any(axis=0)
        space = _row_space(structure, population, held)
        steps += _discrete_member_steps(structure, space, hyperparameters, is_parent, held)
        if len(space.discrete) or len(space.real):
            rows.append(MemberRows(space))
        if len(space.real):
            n_sweeps = 1 + (len(space.real) > _FEW_REALS)
            walks.append(RandomWalk(Block.of_members(population, space.real), population, n_sweeps))
    steps += [SetWalk(name, max_size) for name, max_size in structure.max_sizes.items() if name in shared]
    others = {name: levels for name, levels in shared.items() if levels != REAL and name not in structure.max_sizes}
    steps += [IntegerWalk(name, levels) for name, levels in others.items()]
    walks += map(RandomWalk, _shared_blocks(structure, held, hyperparameters, is_real_parent))
    if len(structure.populations) == len(rows) == 1 and len(reals := rows[0].space.shared):
        block = Block.of_shared(reals, np.arange(len(reals)), structure.probabilities)
        return [*steps, MarginalWalk(rows[0], block, walks)]
    return [*steps, *rows, *walks]


def _row_space(structure: Structure, population: Population, held: Collection[str]) -> RowSpace:
    is_free, is_real = ~population.columns_of(held), population.n_levels == REAL
    names = [name for name, levels in structure.shared.items() if levels == REAL and name not in held]
    planned = [name for name in names if name not in structure.hyperparameters]
    reals = structure.coordinates_of(dict.fromkeys([*planned, *names], REAL))
    probabilities = np.flatnonzero(reals.belong_to(set(structure.probabilities) & set(planned)))
    discrete, real = np.flatnonzero(is_free & ~is_real), np.flatnonzero(is_free & is_real)
    return RowSpace(population, discrete, real, reals, probabilities, int(reals.belong_to(planned).sum()))


def _discrete_member_steps(
    structure: Structure, space: RowSpace, hyperparameters: Coordinates, is_parent: Bools, held: Collection[str]
) -> list[Step[Any]]:
    def block_of(is_kept: Bools) -> Block:
        return Block.of_shared(hyperparameters, np.where(is_kept, np.arange(len(is_kept)), -1), structure.probabilities)

    population = space.population
    is_covered = len(space.discrete) <= _FEW_DISCRETE
    # The tables follow no discrete shared variable; and without kinds, the rates can drift to where they are poor.
    n_flips = _FEWEST_FLIPS if structure.kinds and set(structure.shared.values()) == {REAL} else _FEW_FLIPS
    steps: list[Step[Any]] = []
    for name in population.names:
        if structure.levels[name] != REAL and name not in held:
            columns = np.flatnonzero(population.columns_of([name]))
            share = min(n_flips / len(columns), 1) if is_covered else 1.0
            steps.append(MemberFlips(population, name, columns, list(map(block_of, is_parent[columns])), share))
    indicators = space.discrete[population.columns_of(structure.max_sizes)[space.discrete]]
    if not is_covered and len(indicators) > 1:
        steps.append(MemberSwaps(population, indicators))
    return steps


def _shared_blocks(
    structure: Structure, held: Collection[str], hyperparameters: Coordinates, is_real_parent: Bools
) -> list[Block]:
    """Put together the real coordinates that move the same groups, so that a step plans for no others.

    The block that moves all groups also shifts each real column of a population, for all its members alike, and moves
    that column's parents. For 100 subjects' β hold a shared habit, and their own mean, in place far more firmly than
    the data do.
    """
    free = [name for name, levels in structure.levels.items() if levels == REAL and name not in held]
    own = {name: REAL for name in free if name not in structure.shared}
    reals = structure.coordinates_of({name: REAL for name in free if name not in own})
    moved = structure.groups_moved(reals)
    is_parent = np.zeros(len(reals), bool)
    is_parent[reals.belong_to(hyperparameters.parts)] = is_real_parent
    moved[is_parent] = True

    shifts: list[int] = []  # the axis of each of the members' coordinates
    for rows in (structure.probes[0][name] for name in own):
        first = max(shifts, default=-1) + 1
        shifts += list(range(first, first + rows[0].size)) * len(rows)
    coordinates = structure.coordinates_of(dict.fromkeys(reals.parts, REAL) | own)
    blocks = []
    for block in blocks_of(moved):
        # The shifts come first and the parents last, so that the later directions need no new plans.
        axis = np.full(len(coordinates), -1)
        axis[block] = len(shifts) + block + len(reals) * is_parent[block]
        if moved[block[0]].all():
            axis[len(reals) :] = shifts
        blocks.append(Block.of_shared(coordinates, axis, set(structure.probabilities) - own.keys()))
    return blocks
