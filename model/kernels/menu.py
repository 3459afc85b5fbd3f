"""The choices on offer under one (θ, ω), laid out so that a backup's loops vectorise."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.tables import Floats, Ints, World


class Menu(NamedTuple):
    """A region's choices with ω > 0, in jagged-diagonal order.

    States are sorted into *positions* by how many choices they have, most first. *Slot* k lists the k-th choice of
    every position that has one, so each slot is a contiguous run that starts at position 0.
    """

    state: Ints  # [position]
    n_actions: Ints  # [position]; they fill its first slots
    slot_start: Ints  # [slot + 1]
    choice: Ints  # [entry]
    log_weight: Floats  # [entry], log ω
    reward: Floats  # [entry]
    exit_position: NDArray[np.uint32]  # [entry], the first exit; unsigned, which spares the check for wrap-around
    exit_weight: Floats  # [entry]
    extra_start: Ints  # [entry + 1], the further exits
    extra_entry: NDArray[np.uint32]
    extra_position: NDArray[np.uint32]
    extra_weight: Floats


@subroutine
def build_menu(world: World, region: Ints, theta: Floats, omega: Floats, position: Ints) -> Menu:
    """Gather the choices of `region`, and write each state's place into `position`."""
    width = np.zeros(len(region), np.int64)
    widest, n_extra = _count_choices(world, region, omega, width)
    state, slot_start = np.zeros(len(region), np.int64), np.zeros(widest + 1, np.int64)
    _sort_by_width(region, width, np.zeros(widest + 1, np.int64), state, slot_start, position)
    n_entries = slot_start[-1]
    menu = Menu(
        state,
        np.zeros(len(region), np.int64),
        slot_start,
        np.zeros(n_entries, np.int64),
        np.zeros(n_entries),
        np.zeros(n_entries),
        np.zeros(n_entries, np.uint32),
        np.zeros(n_entries),
        np.zeros(n_entries + 1, np.int64),
        np.zeros(n_extra, np.uint32),
        np.zeros(n_extra, np.uint32),
        np.zeros(n_extra),
    )
    _list_choices(world, omega, menu)
    _describe_choices(world, theta, position, menu)
    return menu


@inner_loop
def _count_choices(world: World, region: Ints, omega: Floats, width: Ints) -> tuple[int, int]:
    """Fill `width` with each state's number of choices; return the largest, and the number of further exits."""
    widest = n_extra = 0
    for i, state in enumerate(region):
        for choice in range(world.pair_start[state], world.pair_start[state + 1]):
            width[i] += 1
            n_extra += max(world.exit_start[choice + 1] - world.exit_start[choice] - 1, 0)
        for choice in range(world.option_start[state], world.option_start[state + 1]):
            if omega[world.label[choice]] > 0:
                width[i] += 1
                n_extra += max(world.exit_start[choice + 1] - world.exit_start[choice] - 1, 0)
        widest = max(widest, width[i])
    return widest, n_extra


@inner_loop
def _sort_by_width(region: Ints, width: Ints, wider: Ints, state_at: Ints, slot_start: Ints, position: Ints) -> None:
    """Sort by counting. `wider[k]` states have over k choices: that is slot k's length, and where width k begins."""
    for own in width:
        wider[own - 1] += 1
    for slot in range(len(wider) - 2, -1, -1):
        wider[slot] += wider[slot + 1]
    for slot in range(len(wider) - 1):
        slot_start[slot + 1] = slot_start[slot] + wider[slot]
    for i, state in enumerate(region):
        position[state] = wider[width[i]]
        state_at[position[state]] = state
        wider[width[i]] += 1


@inner_loop
def _list_choices(world: World, omega: Floats, menu: Menu) -> None:
    for i, state in enumerate(menu.state):
        slot = 0
        for choice in range(world.pair_start[state], world.pair_start[state + 1]):
            menu.choice[menu.slot_start[slot] + i] = choice
            slot += 1
        menu.n_actions[i] = slot
        for choice in range(world.option_start[state], world.option_start[state + 1]):
            weight = omega[world.label[choice]]
            if weight > 0:
                menu.choice[menu.slot_start[slot] + i] = choice
                menu.log_weight[menu.slot_start[slot] + i] = math.log(weight)
                slot += 1


@inner_loop
def _describe_choices(world: World, theta: Floats, position: Ints, menu: Menu) -> None:
    extra = 0
    for entry, choice in enumerate(menu.choice):
        reward = world.base_reward[choice]
        for k in range(world.feature_start[choice], world.feature_start[choice + 1]):
            reward += world.feature_value[k] * theta[world.feature_index[k]]
        menu.reward[entry] = reward
        first, stop = world.exit_start[choice], world.exit_start[choice + 1]
        if first < stop:
            menu.exit_position[entry] = position[world.exit_state[first]]
            menu.exit_weight[entry] = world.exit_weight[first]
        for k in range(first + 1, stop):
            menu.extra_entry[extra] = entry
            menu.extra_position[extra] = position[world.exit_state[k]]
            menu.extra_weight[extra] = world.exit_weight[k]
            extra += 1
        menu.extra_start[entry + 1] = extra
