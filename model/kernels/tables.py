"""The arrays that kernels read.

Axes: a *state* is numbered across all tasks, laid side by side. A *pair* is a state with an action available in it.
A *choice* is a pair, or a state with an option that can start in it; pairs come first, so a pair's number is also its
choice's. A *phase* is an option's position in its own programme: a policy has one, a sequence one per action.
Every `*_start` array delimits the rows of a compressed sparse table.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Rows = NDArray[np.int32]

BACKUPS = ("boltzmann", "max", "logsumexp")
BOLTZMANN, MAX, LOGSUMEXP = range(len(BACKUPS))

# Trajectories lie end to end in one table, `Rows`, with a row for each state visited.
FIELDS = ("trajectory", "state", "action", "option", "decision", "cut")
TRAJECTORY, STATE, ACTION, OPTION, DECISION, CUT = range(len(FIELDS))
ABSENT = -1


class World(NamedTuple):
    """Every task's choices, as Q(s,c) = base + features · θ + Σ exit_weight V(exit_state), and its dynamics."""

    pair_start: Ints  # [state + 1]; a terminal state has no pair
    option_start: Ints  # [state + 1], the state's other choices
    block: Ints  # [state], its strongly connected component
    label: Ints  # [choice], the action's or the option's number
    base_reward: Floats  # [choice]
    feature_start: Ints  # [choice + 1]
    feature_index: Ints
    feature_value: Floats
    exit_start: Ints  # [choice + 1], rows of M_c(s,s') without the terminal states
    exit_state: Ints
    exit_weight: Floats
    successor_start: Ints  # [pair + 1], rows of P(s'|s,a) in order of s'
    successor_state: Ints
    successor_probability: Floats
    phase_start: Ints  # [option + 1]; an option begins in its first phase
    next_phase: Ints  # [phase]
    phase_policy: Floats  # [pair, phase], π_o(a|s)
    phase_termination: Floats  # [state, phase], α_o(s')


class Jobs(NamedTuple):
    """One planning problem for each distinct (group, task), and the trajectories that it serves."""

    group: Ints  # [job]
    discount: Floats  # [job]
    state_offset: Ints  # [job], the number of its task's first state
    region: Ints  # [job]; jobs that reach the same states share one
    region_start: Ints  # [region + 1]
    region_state: Ints  # the non-terminal states that can be reached, block by block, successors first
    member_start: Ints  # [job + 1]
    member: Ints  # trajectory numbers
    first_alike: Ints  # [trajectory], the first of its job that was observed to take the same steps
    first_state: Ints  # [trajectory], numbered within its task


class Solver(NamedTuple):
    """Which fixed point to find, and how hard to try."""

    backup: int
    tolerance: float
    max_sweeps: int
