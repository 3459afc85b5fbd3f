"""The arrays that kernels read.

A *world* is an MDP without a goal, with its options. A *task* is a world and at most one goal, so any number of tasks
can share a world's tables. A *pair* is a state with an action that is available in it. A *choice* is a pair, or a state
with an option that can start in it; pairs come first, so a pair's number is also its choice's. A *phase* is an option's
position in its own programme: a policy has one, and a sequence one for each action.

In a world with turns, a state also remembers the last, and several states share a *place*, which is what users and
their data call a state. Each place's number is that of its state with no memory. Goals and deadness go by place.

States are numbered within their world. An array by [world's state] lays the worlds end to end, and a task says where
its own begins. Every `*_start` array delimits the rows of a compressed sparse table.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.support.arrays import Bools, Floats, Ints

type Index = int | np.integer  # callers widen a literal with np.int64, so that Numba compiles its callee once
type Flag = bool | np.bool_  # likewise
type Records = NDArray[Any]

BACKUPS = ("boltzmann", "max", "logsumexp")
BOLTZMANN, MAX, LOGSUMEXP = range(len(BACKUPS))

# A job's *setting* is a row of numbers. It begins with θ, and ends with the discount if that is free, ω and β.
BETA = -1

TASK = np.dtype(
    [
        ("state_start", np.int64),  # its world's part of an array by [world's state]
        ("state_stop", np.int64),
        ("discount", np.float64),
        ("goal", np.int64),  # a place, or ABSENT
        ("dead_row", np.int64),  # its row of `Tables.dead`, or ABSENT if no place is dead
        ("goal_value", np.float64),  # V is pinned there to the goal's reward / γ
        ("overlooks_goal", np.bool_),  # whether options are valued as if they could run on through it
        ("passage_start", np.int64),  # its part of `Tables.passages`
        ("passage_stop", np.int64),
    ],
    align=True,
)

# A way in which an option would run through a task's goal. See `choices.py`.
PASSAGE = np.dtype(
    [
        ("choice", np.int32),
        ("rest", np.int32),  # the row of `Choices` for what the option would have done from the goal on
        ("weight", np.float64),  # H = E[γ^k · 1{it first enters the goal at step k, and would go on}]
    ]
)

STATE_LANES, JOB_LANES, NEWTON, LINEAR = range(4)

OUTCOME = np.dtype(
    [
        ("converged", np.bool_),
        ("has_no_values", np.bool_),  # whether it was shown that there is no fixed point
        ("back_end", np.int8),
        ("residual", np.float64),  # max |B(V) − V|
        ("sweeps", np.int64),
        ("lane_bytes", np.int64),  # the precision in which job lanes solved it; 0 if they did not
        ("step", np.float64),  # the damping η that they ended with
    ],
    align=True,
)


class Choices(NamedTuple):
    """Q(s,c) = base_reward + features · θ + Σ exit_weight V(exit_state), where there is no goal.

    After the choices come the rows that only passages refer to.
    """

    label: Ints  # [choice], the action's or the option's number
    base_reward: Floats  # [row]
    feature_start: Ints  # [row + 1]
    feature_index: Ints
    feature_value: Floats
    exit_start: Ints  # [row + 1], of M_c(s,s') in order of s'
    exit_state: Ints
    exit_weight: Floats


class Series(NamedTuple):
    """The numbers of `Choices` as power series in a free discount: the base rewards, the features, and the exits."""

    start: Ints  # [number + 1], or empty if the discount is fixed
    power: Ints
    coefficient: Floats
    n_powers: int


class Tables(NamedTuple):
    """All that planning reads, whatever the parameters."""

    choices: Choices
    pair_start: Ints  # [world's state + 1]; terminal states and dead ends have no pair
    option_start: Ints  # [world's state + 1], the state's other choices
    block: Ints  # [world's state], its strongly connected component
    place: Ints  # [world's state]
    is_terminal: Bools  # [world's state]
    dead: Bools  # [row, place]
    tasks: Records  # of TASK
    passages: Records  # of PASSAGE, by task and then by choice
    n_features: int
    n_options: int
    series: Series


class Dynamics(NamedTuple):
    """How the world and the options move, step by step."""

    successor_start: Ints  # [pair + 1], of P(s'|s,a) in order of the places
    successor_state: Ints
    successor_place: Ints
    successor_probability: Floats
    place: Ints  # [world's state]
    state_key: Ints  # [world's state], the same for places of different worlds that have one label
    action_key: Ints  # [pair], likewise
    pair_key: Ints  # [pair], the same where both those keys are
    phase_start: Ints  # [option + 1]; an option begins in its first phase
    next_phase: Ints  # [phase]
    phase_policy: Floats  # [pair, phase], π_o(a|s)
    phase_termination: Floats  # [world's state, phase], α_o(s')


class Solver(NamedTuple):
    """Which fixed point to find, and how hard to try."""

    backup: int
    tolerance: float
    max_sweeps: int


class Jobs(NamedTuple):
    """Planning problems, each a task under one setting of the parameters."""

    stratum: Ints  # [job], the trajectories that it serves
    task: Ints  # [job]
    settings: Floats  # [job, parameter]
    arrival: Floats  # [job, state], what goal features add to an action that enters it; no columns without them


class OptionPolicies(NamedTuple):
    """What the learned options do. Its cotangent holds the gradient in log π_o, logit α_o and the log weight."""

    option: Ints  # [learned], its number among all options
    policy: Floats  # [pair, learned], π_o(a|s)
    termination: Floats  # [world's state, learned], α_o(s')
    log_weight: Floats  # [world's state, learned], added to log ω_o


class Solution(NamedTuple):
    """What the planner gives for each job. It holds for the states that the job's trajectories can reach."""

    # V, with `goal_value` at the goal. A row goes on with the further levels of a look-ahead, or learned options' Q.
    values: Floats  # [job, state]
    log_partition: Floats  # [job, state], log Σ_c ω_c exp β Q(s,c), of a fixed point alone
    outcome: Records  # [job], of OUTCOME


class Cotangents(NamedTuple):
    """The gradient of a log-likelihood in each job's inputs, and in all that its planner gives."""

    settings: Floats  # [job, parameter]
    arrival: Floats  # as in `Jobs`
    values: Floats  # as in `Solution`
    log_mixture: Floats  # [job, level]
    policies: OptionPolicies
