"""The arrays that kernels read.

Axes: a *state* is numbered across all tasks, laid side by side. A *pair* is a state with an action available in it.
A *choice* is a pair, or a state with an option that can start in it; pairs come first, so a pair's number is also its
choice's. A *phase* is an option's position in its own programme: a policy has one, a sequence one per action.
Every `*_start` array delimits the rows of a compressed sparse table.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import subroutine
from bihrl.model.support.arrays import Bools, Floats, Ints

type Rows = NDArray[np.int32]
type Index = int | np.integer  # callers widen a literal with np.int64, so that Numba compiles its callee once

BACKUPS = ("boltzmann", "max", "logsumexp")
BOLTZMANN, MAX, LOGSUMEXP = range(len(BACKUPS))
# Which earlier action perseveration favours.
REPEATS = ("previous", "state")
PREVIOUS, IN_STATE, NOTHING = range(len(REPEATS) + 1)

# Parameters travel as one table, `settings`, with a row for each group: θ, then ω, and then these.
SCALARS = ("beta", "perseveration", "lapse")
BETA, PERSEVERATION, LAPSE = range(-len(SCALARS), 0)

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
    exit_start: Ints  # [choice + 1], rows of M_c(s,s')
    exit_state: Ints
    exit_weight: Floats
    successor_start: Ints  # [pair + 1], rows of P(s'|s,a) in order of s'
    successor_state: Ints
    successor_probability: Floats
    state_key: Ints  # [state], the same for states of different tasks that have one label
    action_key: Ints  # [pair], likewise
    phase_start: Ints  # [option + 1]; an option begins in its first phase
    next_phase: Ints  # [phase]
    phase_policy: Floats  # [pair, phase], π_o(a|s)
    phase_termination: Floats  # [state, phase], α_o(s')


class Jobs(NamedTuple):
    """One planning problem for each distinct (group, task), and the trajectories that it serves."""

    group: Ints  # [job]
    discount: Floats  # [job]
    is_goal_blind: Bools  # [job], whether its options are valued without regard to its goal
    state_offset: Ints  # [job], the number of its task's first state
    region: Ints  # [job]; jobs that reach the same states share one
    region_start: Ints  # [region + 1]
    region_state: Ints  # the non-terminal states that can be reached, block by block, successors first
    member_start: Ints  # [job + 1]
    member: Ints  # trajectory numbers
    job: Ints  # [trajectory]
    subject: Ints  # [trajectory]; one with no subject has a number to itself
    by_subject: Ints  # trajectory numbers, by subject and then as in the data
    first_alike: Ints  # [trajectory], the first of its job that was observed to take the same steps
    first_state: Ints  # [trajectory], numbered within its task


class Solver(NamedTuple):
    """Which fixed point to find, how hard to try, and which action the agent tends to repeat."""

    backup: int
    tolerance: float
    max_sweeps: int
    repeats: int = NOTHING


class Setting(NamedTuple):
    """One group's parameters."""

    theta: Floats  # [feature]
    omega: Floats  # [option]
    beta: float
    perseveration: float  # κ
    lapse: float  # ε


@subroutine
def setting_of(world: World, settings: Floats, group: int) -> Setting:
    """Read a group's row of `settings`, or the only row if all groups share it."""
    row = settings[group % len(settings)]
    first_option = len(row) - len(SCALARS) - (len(world.phase_start) - 1)
    return Setting(row[:first_option], row[first_option:BETA], row[BETA], row[PERSEVERATION], row[LAPSE])
