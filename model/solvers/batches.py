"""Which jobs to solve together in job lanes. It is a matter of speed alone: the back ends agree to the tolerance."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.simd.codegen import BYTES
from bihrl.model.kernels.tables import BETA, Jobs, Solver, Tables
from bihrl.model.solvers.job_lanes.block import Reals
from bihrl.model.support.arrays import Bools, Ints
from bihrl.model.support.graphs import reachable_from
from bihrl.model.worlds.mdp import MDP

LOOSE_TOLERANCE = 1e-3  # from here on, single precision is enough
LEAST_BATCH = 4  # fewer jobs leave too many lanes idle, in any world

# What a state, a link and an offer cost a job in job lanes, in double precision. A choice in state lanes costs 1.
_STATE_COST, _LINK_COST, _OFFER_COST = 0.6, 0.15, 0.45


class Batch(NamedTuple):
    """Jobs of one world that reach the same states."""

    chosen: Ints  # their numbers
    region: Ints  # those states, with the terminal ones and whatever lies behind the goals


def precisions_for(solver: Solver) -> list[Reals]:
    """Return an empty array of each precision to try in turn. A job may be out of the first one's range."""
    single, double = np.zeros(0, np.float32), np.zeros(0, np.float64)
    return [single, double] if solver.tolerance >= LOOSE_TOLERANCE else [double]


class Batcher:
    """Sorts the jobs of some strata into batches."""

    def __init__(self, tables: Tables, mdps: Sequence[MDP], task: Ints, starts: Sequence[Ints]) -> None:
        self._n_options = tables.n_options
        self._regions: list[tuple[Ints, int]] = []  # each with its number of links
        self.region_number = np.full(len(task), ABSENT)  # [stratum]; ABSENT if job lanes cannot take it
        unfit_goals = dict[int, Bools | None]()
        first_blocks = dict[tuple[int, int], bytes]()
        by_blocks = dict[tuple[tuple[int, int], bytes], int]()
        by_states = dict[tuple[tuple[int, int], bytes], int]()
        for stratum, number in enumerate(task.tolist()):
            mdp = mdps[number]
            world = int(tables.tasks["state_start"][number])
            if world not in unfit_goals:
                unfit_goals[world] = _unfit_goals(tables, world, mdp.base or mdp)
            unfit = unfit_goals[world]
            record = tables.tasks[number]
            # Which options can start would then differ from goal to goal.
            may_stop_short_of_death = record["dead_row"] != ABSENT and record["passage_start"] < record["passage_stop"]
            if unfit is None or (mdp.base and unfit[mdp.goal_number]) or may_stop_short_of_death:
                continue
            kind = world, int(record["dead_row"])
            if (known := (world, id(starts[stratum]))) not in first_blocks:  # thousands of goals may share their starts
                first_blocks[known] = np.unique(mdp.block[starts[stratum]]).tobytes()
            key = kind, first_blocks[known]
            if key not in by_blocks:
                is_reached = reachable_from(mdp.graph, np.bincount(starts[stratum], minlength=len(unfit)) > 0)
                is_reached &= ~mdp.dead
                by_blocks[key] = by_states.setdefault((kind, is_reached.tobytes()), len(self._regions))
                if by_blocks[key] == len(self._regions):
                    self._regions.append((np.flatnonzero(is_reached), int(is_reached[mdp.pairs.state].sum())))
            self.region_number[stratum] = by_blocks[key]

    def batches(self, jobs: Jobs, among: Bools) -> Iterator[Batch]:
        """Give every batch of the marked jobs."""
        number = np.where(among, self.region_number[jobs.stratum], ABSENT)
        for region in np.unique(number[number != ABSENT]).tolist():
            states, n_links = self._regions[region]
            if n_links:
                yield Batch(np.flatnonzero(number == region), states)

    def pays(self, jobs: Jobs, batch: Batch, like: Reals) -> bool:
        """Guess whether job lanes are the quicker. Every lane pays for any option that some job has."""
        n_states = len(batch.region)
        n_links = self._regions[self.region_number[jobs.stratum[batch.chosen[0]]]][1]
        is_on = jobs.settings[batch.chosen, BETA - self._n_options : BETA] > 0
        in_lanes = _STATE_COST * n_states + _LINK_COST * n_links + _OFFER_COST * n_states * is_on.any(axis=0).sum()
        width = BYTES // like.itemsize
        n_lanes = max(len(batch.chosen), width) + width / 2  # the last jobs leave some idle
        return bool(n_lanes * in_lanes * like.itemsize / 8 < len(batch.chosen) * n_links + n_states * is_on.sum())


def _unfit_goals(tables: Tables, world: int, base: MDP) -> Bools | None:
    """Return None if job lanes cannot take a world, and otherwise the goals [state] that they cannot take.

    They need one exit for each choice. An option may also end in terminal states, which only as goals have a value.
    """
    if base.pairs.transitions.nnz != len(base.pairs.state):
        return None
    first, stop = tables.option_start[[world, world + len(base.states)]]
    exit_start = tables.choices.exit_start[first : stop + 1]
    exits = tables.choices.exit_state[exit_start[0] : exit_start[-1]]
    open_exits_before = np.concatenate([[0], np.cumsum(base.has_actions[exits])])
    if (np.diff(open_exits_before[exit_start - exit_start[0]]) > 1).any():
        return None
    return ~base.has_actions & (np.bincount(exits, minlength=len(base.states)) > 0)
