"""Perseveration and lapses, which bend the planner's policy at each decision."""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.tables import ABSENT, PREVIOUS, Index, Jobs, Setting, World
from bihrl.model.support.arrays import Floats, Ints


class Memory(NamedTuple):
    """The last action taken under each cue, and by whom. A cue is a state's key, or 0 for the previous action."""

    action_key: Ints
    owner: Ints


class Bend(NamedTuple):
    """What turns log π into the log probability of a decision, in one state at one time."""

    repeated: int  # the pair that repeats the remembered action, or ABSENT
    bonus: float  # κ
    log_normaliser: float  # of the policy with the bonus
    log_heeding: float  # log(1 − ε)
    log_lapse: float  # log(ε / actions)


@inner_loop
def log_add(a: float, b: float) -> float:
    """Return log(exp a + exp b)."""
    high, low = max(a, b), min(a, b)
    return high if low == -np.inf else high + math.log1p(math.exp(low - high))


@subroutine
def empty_memory(world: World) -> Memory:
    """Allocate a memory that subjects can use in turn."""
    return Memory(np.zeros(len(world.state_key), np.int64), np.full(len(world.state_key), ABSENT, np.int64))


@inner_loop
def _cue_and_owner(world: World, jobs: Jobs, repeats: Index, trajectory: int, state: int) -> tuple[int, int]:
    return (0, trajectory) if repeats == PREVIOUS else (world.state_key[state], jobs.subject[trajectory])


@inner_loop
def recall(memory: Memory, world: World, jobs: Jobs, repeats: Index, trajectory: int, state: int) -> int:
    """Return the pair that would repeat the remembered action here, or ABSENT."""
    cue, owner = _cue_and_owner(world, jobs, repeats, trajectory, state)
    if memory.owner[cue] == owner:
        for pair in range(world.pair_start[state], world.pair_start[state + 1]):
            if world.action_key[pair] == memory.action_key[cue]:
                return pair
    return ABSENT


@inner_loop
def remember(memory: Memory, world: World, jobs: Jobs, repeats: Index, trajectory: int, state: int, pair: int) -> None:
    """Note the action that was just taken."""
    cue, owner = _cue_and_owner(world, jobs, repeats, trajectory, state)
    memory.action_key[cue], memory.owner[cue] = world.action_key[pair], owner


@inner_loop
def bend_at(world: World, log_policy: Floats, setting: Setting, state: int, repeated: int) -> Bend:
    """Work out the bend in a state where the pair `repeated`, if any, has the bonus."""
    log_normaliser, log_heeding, log_lapse = 0.0, 0.0, -np.inf
    if repeated != ABSENT:
        others = -math.expm1(min(log_policy[repeated], 0.0))
        log_normaliser = log_add(math.log(others), log_policy[repeated] + setting.perseveration)
    if setting.lapse > 0:
        log_heeding = math.log1p(-setting.lapse)
        log_lapse = math.log(setting.lapse / (world.pair_start[state + 1] - world.pair_start[state]))
    return Bend(repeated, setting.perseveration, log_normaliser, log_heeding, log_lapse)


@inner_loop
def log_intention(log_policy: Floats, bend: Bend, choice: int) -> float:
    """Return the log probability of a choice, given that the agent does not lapse."""
    return log_policy[choice] + (bend.bonus if choice == bend.repeated else 0.0) - bend.log_normaliser


@inner_loop
def log_decision(log_policy: Floats, bend: Bend, choice: int, is_action: bool) -> float:
    """Return the log probability of deciding on a choice."""
    heeded = bend.log_heeding + log_intention(log_policy, bend, choice)
    return log_add(heeded, bend.log_lapse) if is_action else heeded
