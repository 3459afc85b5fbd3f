"""The choices on offer under one (θ, ω), laid out so that a backup works on eight states at a time."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.simd.aligned import aligned_zeros
from bihrl.model.kernels.simd.lanes import WIDTH
from bihrl.model.kernels.tables import ABSENT, World
from bihrl.model.support.arrays import Floats, Ints


class Menu(NamedTuple):
    """A region's choices with ω > 0, as a sliced table.

    States are sorted into *positions* by how many choices they have, most first, and cut into *slices* of `WIDTH`. A
    slice's *entries* are its states' first choices, then their second ones, and so on; gaps have the weight 0. The
    first slice holds no state, so position 0 keeps the value 0 and stands for every state outside the region.
    """

    state: Ints  # [position], or ABSENT
    n_actions: Ints  # [position]; they come before its options
    n_choices: Ints  # [position]
    slice_start: Ints  # [slice + 1], in entries
    choice: Ints  # [entry]
    log_weight: Floats  # [entry], log ω
    reward: Floats  # [entry]
    exit_position: NDArray[np.uint32]  # [entry], the first exit; unsigned, which spares the check for wrap-around
    exit_weight: Floats  # [entry]
    extra_start: Ints  # [position + 1], the further exits, in order of their entries
    extra_entry: NDArray[np.uint32]
    extra_position: NDArray[np.uint32]
    extra_weight: Floats


@inner_loop
def first_entry(menu: Menu, position: int) -> int:
    """Return the entry of a position's first choice. Its others follow, `WIDTH` apart."""
    return menu.slice_start[position // WIDTH] + position % WIDTH


@subroutine
def build_menu(world: World, region: Ints, theta: Floats, omega: Floats, position: Ints) -> Menu:
    """Gather the choices of `region`, and write each state's place into `position`, which is 0 for other states."""
    width = np.zeros(len(region), np.int64)
    widest, n_extra = _count_choices(world, region, omega, width)
    n_slices = 1 + (len(region) + WIDTH - 1) // WIDTH
    by_position = np.zeros((3, n_slices * WIDTH), np.int64)
    state, n_actions, n_choices = by_position[0], by_position[1], by_position[2]
    _sort_by_width(region, width, np.zeros(widest + 1, np.int64), state, n_choices, position)
    slice_start = np.zeros(n_slices + 1, np.int64)
    for number in range(n_slices):
        slice_start[number + 1] = slice_start[number] + WIDTH * n_choices[number * WIDTH]
    n_entries = slice_start[-1]
    tables = aligned_zeros(3 * n_entries, theta).reshape(3, n_entries)
    menu = Menu(
        state,
        n_actions,
        n_choices,
        slice_start,
        np.zeros(n_entries, np.int64),
        tables[0],
        tables[1],
        np.zeros(n_entries, np.uint32),
        tables[2],
        np.zeros(len(state) + 1, np.int64),
        np.zeros(n_extra, np.uint32),
        np.zeros(n_extra, np.uint32),
        np.zeros(n_extra),
    )
    log_omega = np.zeros(len(omega))
    for option in range(len(omega)):
        log_omega[option] = math.log(omega[option]) if omega[option] > 0 else -np.inf
    _list_choices(world, theta, log_omega, position, menu)
    return menu


@inner_loop
def _count_choices(world: World, region: Ints, omega: Floats, width: Ints) -> tuple[int, int]:
    """Fill `width` with each state's number of choices; return the largest, and the number of further exits."""
    widest, n_extra, one = 0, 0, np.uint64(1)
    for i, state in enumerate(region):
        width[i] = world.pair_start[state + 1] - world.pair_start[state]
        for choice in range(np.uint64(world.pair_start[state]), np.uint64(world.pair_start[state + 1])):
            n_extra += max(world.exit_start[choice + one] - world.exit_start[choice] - 1, 0)
        for choice in range(np.uint64(world.option_start[state]), np.uint64(world.option_start[state + 1])):
            if omega[np.uint64(world.label[choice])] > 0:
                width[i] += 1  # in memory: with a local count, LLVM would vectorise this loop with slow gathers
                n_extra += max(world.exit_start[choice + one] - world.exit_start[choice] - 1, 0)
        widest = max(widest, width[i])
    return widest, n_extra


@inner_loop
def _sort_by_width(region: Ints, width: Ints, wider: Ints, state_at: Ints, width_at: Ints, position: Ints) -> None:
    """Sort by counting. `wider[k]` states have over k choices, so that is where those with k begin."""
    for own in width:
        wider[own - 1] += 1
    for count in range(len(wider) - 2, -1, -1):
        wider[count] += wider[count + 1]
    for at in range(len(state_at)):
        state_at[at] = ABSENT
    for i, state in enumerate(region):
        position[state] = at = WIDTH + wider[width[i]]
        state_at[at], width_at[at] = state, width[i]
        wider[width[i]] += 1


@inner_loop
def _list_choices(world: World, theta: Floats, log_omega: Floats, position: Ints, menu: Menu) -> None:
    extra = 0
    for at in range(WIDTH, len(menu.state)):
        state, entry = menu.state[at], first_entry(menu, at)
        if state == ABSENT:
            entry += WIDTH  # one choice that is worth nothing keeps the value at 0
        else:
            menu.n_actions[at] = world.pair_start[state + 1] - world.pair_start[state]
            for choice in range(world.pair_start[state], world.pair_start[state + 1]):
                extra = _describe(world, np.uint64(choice), theta, position, menu, np.uint64(entry), extra)
                entry += WIDTH
            for choice in range(world.option_start[state], world.option_start[state + 1]):
                log_weight = log_omega[np.uint64(world.label[np.uint64(choice)])]
                if log_weight > -np.inf:
                    menu.log_weight[entry] = log_weight
                    extra = _describe(world, np.uint64(choice), theta, position, menu, np.uint64(entry), extra)
                    entry += WIDTH
        for gap in range(entry, menu.slice_start[at // WIDTH + 1], WIDTH):
            menu.log_weight[gap] = -np.inf
        menu.extra_start[at + 1] = extra


@inner_loop
def _describe(
    world: World, choice: np.uint64, theta: Floats, position: Ints, menu: Menu, entry: np.uint64, extra: int
) -> int:
    reward, after = world.base_reward[choice], choice + np.uint64(1)
    for k in range(np.uint64(world.feature_start[choice]), np.uint64(world.feature_start[after])):
        reward += world.feature_value[k] * theta[np.uint64(world.feature_index[k])]
    menu.choice[entry], menu.reward[entry] = choice, reward
    first, stop = world.exit_start[choice], world.exit_start[after]
    if first < stop:
        menu.exit_position[entry] = position[np.uint64(world.exit_state[np.uint64(first)])]
        menu.exit_weight[entry] = world.exit_weight[np.uint64(first)]
    for further in range(first + 1, stop):
        menu.extra_entry[extra] = entry
        menu.extra_position[extra] = position[world.exit_state[further]]
        menu.extra_weight[extra] = world.exit_weight[further]
        extra += 1
    return extra
