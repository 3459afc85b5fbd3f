"""The taxi world of Cundy & Filan (2018), and its candidate options.

::

    x 0  1  2  3  4
    y+--------------+
    0|   R |      G |
    1|     |        |
    2|              |
    3|  |     |     |
    4|Y |     |B    |
     +--------------+

A state such as ``x2y3_R_B`` gives the taxi's cell, the passenger's place (``R``, ``G``, ``B``, ``Y`` or ``taxi``) and
the destination. A ride ends in the state ``done``.
"""

from collections.abc import Hashable
from dataclasses import replace
from itertools import product

import numpy as np
from scipy import sparse

from bihrl.model.options.option import Option
from bihrl.model.support.arrays import Ints
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.parts import Layout
from bihrl.model.worlds.sources.grid import HEADINGS, cell_name

type Cell = tuple[int, int]

SIZE = 5
CELLS = [(x, y) for y in range(SIZE) for x in range(SIZE)]
STANDS = {"R": (1, 0), "G": (4, 0), "B": (3, 4), "Y": (0, 4)}
WALLS_EAST_OF = [(1, 0), (1, 1), (0, 3), (0, 4), (2, 3), (2, 4)]
OPTION_TARGETS = [(x, y) for x, y in CELLS if y < 2 or (y > 2 and x in (0, 3, 4))]

_ACTIONS = (*HEADINGS, "Pickup", "Putdown")
_TIE_ORDER = ("E", "W", "N", "S")
_SITUATIONS = [(cell, place, goal) for goal, place, cell in product(STANDS, [*STANDS, "taxi"], CELLS)]
DONE = "done"
STATES = (*(f"{cell_name(*cell)}_{place}_{goal}" for cell, place, goal in _SITUATIONS), DONE)


def mdp(*, discount: float = 0.99) -> MDP:
    """Return the taxi world: 501 states, 6 actions and 25 features.

    A move costs 1, blocked or not, and so does a pickup. Putting the passenger down at the destination earns 20. A
    failed pickup or putdown costs 10. The feature ``x2y3`` is 1 for a move that enters that cell, so θ = 1 makes the
    cell free.

    Parameters
    ----------
    discount : float
        γ, in (0, 1].

    Returns
    -------
    MDP
    """
    number = {situation: index for index, situation in enumerate(_SITUATIONS)}
    done = len(_SITUATIONS)
    shape = (done + 1, len(_ACTIONS))
    successor = np.full(shape, done)
    reward = np.zeros(shape)
    features = np.zeros((*shape, len(CELLS)))
    for (cell, place, goal), state in number.items():
        for action, heading in enumerate(HEADINGS):
            entered = _neighbour(cell, heading)
            successor[state, action] = number[entered, place, goal]
            reward[state, action] = -1
            features[state, action, CELLS.index(entered)] = entered != cell
        can_pick_up = STANDS.get(place) == cell
        successor[state, -2] = number[cell, "taxi", goal] if can_pick_up else state
        reward[state, -2] = -1 if can_pick_up else -10
        can_put_down = place == "taxi" and STANDS[goal] == cell
        successor[state, -1] = done if can_put_down else state
        reward[state, -1] = 20 if can_put_down else -10
    world = MDP.from_arrays(
        sparse.eye_array(done + 1, format="csr")[successor.ravel()],
        reward,
        discount=discount,
        features=features,
        terminal=np.arange(done + 1) == done,
        states=STATES,
        actions=_ACTIONS,
        feature_names=[cell_name(*cell) for cell in CELLS],
    )
    cells = np.array([*(cell for cell, _, _ in _SITUATIONS), (np.nan, np.nan)])
    in_cell: dict[Hashable, Ints] = {cell_name(*cell): np.flatnonzero((cells == cell).all(axis=1)) for cell in CELLS}
    return replace(world, layout=Layout(cells, is_grid=True, feature_states=in_cell))


def options(mdp: MDP) -> list[Option]:
    """Return the 16 candidate options, ``go_x0y0`` to ``go_x4y4``.

    Each drives to its cell by a shortest path, breaking ties in the order E, W, N, S. It can start anywhere else.

    Parameters
    ----------
    mdp : MDP
        The taxi world, at any discount.

    Returns
    -------
    list of Option
    """
    if not isinstance(mdp, MDP) or mdp.states != STATES or mdp.actions != _ACTIONS:
        raise InputError("taxi.options needs the world that taxi.mdp() returns")
    return [Option.go_to(f"go_{cell_name(*cell)}", cell_name(*cell), ties=_TIE_ORDER) for cell in OPTION_TARGETS]


def cell_in(label: str) -> Cell:
    """Return the cell that a state, a feature or an option is named after."""
    return next(cell for cell in CELLS if cell_name(*cell) in label)


def _neighbour(cell: Cell, heading: str) -> Cell:
    x, y = cell
    dx, dy = HEADINGS[heading]
    blocked = (x + dx, y + dy) not in CELLS or (dx != 0 and (min(x, x + dx), y) in WALLS_EAST_OF)
    return cell if blocked else (x + dx, y + dy)
