"""A world from a map in text."""

import re
import textwrap
from collections.abc import Hashable, Iterable

import numpy as np
from scipy import sparse

from bihrl.model.io.labels import require_distinct, unknown
from bihrl.model.runtime.limits import MAX_STATES, require_within
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.parts import Layout, Outcomes, Parts, pairs_of

HEADINGS = {"N": (0, -1), "E": (1, 0), "S": (0, 1), "W": (-1, 0)}  # clockwise, so neighbours here are at right angles

_MOVINGAI_HEADER = re.compile(r"\s*type +\w+\s+height +(\d+)\s+width +(\d+)\s+map[ \t]*(?=\r?\n)")
_MOVINGAI_WALLS = "@OTW"  # out of bounds, twice; trees; water


def cell_name(x: int, y: int) -> str:
    """Name a cell by its column, and its row from the top."""
    return f"x{x}y{y}"


def grid_parts(
    text: str,
    *,
    step_reward: float,
    goal_reward: float,
    slip: float,
    bumping: bool,
    walls: str,
    floor: str,
    goals: str,
    features: Iterable[str] | None,
) -> tuple[Parts, Parts]:
    """See `MDP.from_grid`. Return the world as drawn, and the same in which its goals are floor."""
    if not 0 <= slip <= 1:
        raise InputError(f"slip must be a probability, not {slip!r}")
    require_distinct([*set(walls), *set(floor), *set(goals)], "the symbols of walls, floor and goals")
    if header := _MOVINGAI_HEADER.match(text):
        walls += "".join(symbol for symbol in _MOVINGAI_WALLS if symbol not in floor + goals)
        symbols = _movingai_symbols(header, walls + floor + goals)
    else:
        symbols = _symbols_of(text, walls + floor + goals)
    y, x = np.nonzero(~np.isin(symbols, list(walls)))
    symbol = symbols[y, x]
    n = len(x)
    require_within(n, MAX_STATES, "states")
    number = np.full(np.add(symbols.shape, 2), -1)  # with a wall all round
    number[y + 1, x + 1] = np.arange(n)
    ahead = np.column_stack([number[y + 1 + dy, x + 1 + dx] for dx, dy in HEADINGS.values()])

    state, action, turn = np.indices((n, len(HEADINGS), 3)).reshape(3, -1)
    entered = ahead[state, (action + turn - 1) % len(HEADINGS)]
    moved = entered >= 0
    terminal = np.isin(symbol, list(goals))
    successor = np.where(moved, entered, state)

    present = sorted(set(symbol.tolist()))
    names = tuple(letter for letter in present if letter not in floor + goals) if features is None else tuple(features)
    for name in names:
        if name not in present:
            raise InputError(f"features: {unknown('symbol', name, present)}")
    marks = sparse.csr_array(symbol[:, None] == np.array(names, str), dtype=np.float64)
    probability = np.array([slip / 2, 1 - slip, slip / 2])[turn]
    if not bumping:
        probability = probability * (ahead[state, action] >= 0)
    reward = np.full(len(state), step_reward, np.float64)
    outcomes = Outcomes(state, action, successor, probability, reward, marks[successor].multiply(moved[:, None]))
    feature_states = {name: np.flatnonzero(symbol == name) for name in names}
    layout = Layout(np.column_stack([x, y]).astype(float), True, feature_states)
    states = tuple(map(cell_name, x.tolist(), y.tolist()))
    nowhere = np.zeros(n, bool)
    undrawn = Parts(states, tuple(HEADINGS), names, nowhere, pairs_of(outcomes, nowhere), layout)
    if not terminal.any():
        return undrawn, undrawn
    paid = outcomes._replace(reward=reward + goal_reward * terminal[successor])
    return undrawn._replace(terminal=terminal, pairs=pairs_of(paid, terminal)), undrawn


def has_bumps(parts: Parts, steps: Iterable[tuple[Hashable, Hashable, Hashable]]) -> bool:
    """Whether any step (state, action, next state) heads into a wall. One with no action does if it stays put."""
    cell = dict(zip(parts.states, np.asarray(parts.layout.position, int).tolist(), strict=True))
    is_blocked: dict[tuple[Hashable, Hashable], bool] = {
        (state, action): cell_name(x + dx, y + dy) not in cell
        for state, (x, y) in cell.items()
        for action, (dx, dy) in HEADINGS.items()
    }
    return any(is_blocked.get((state, action), state == successor) for state, action, successor in steps)


def _movingai_symbols(header: re.Match[str], special: str) -> np.ndarray:
    """Return the characters [y, x] below the header of a MovingAI benchmark, in which G is ground and no goal."""
    blank_header = "\n" * header[0].count("\n")  # so that messages count the file's lines
    symbols = _symbols_of(blank_header + header.string[header.end() :].replace("G", "."), special)
    height, width = map(int, header.groups())
    if symbols.shape != (height, width):
        raise InputError(
            f"the header gives the height {height} and the width {width}, "
            f"but the map has {symbols.shape[0]} rows of {symbols.shape[1]} cells"
        )
    return symbols


def _symbols_of(text: str, special: str) -> np.ndarray:
    """Return the map's characters [y, x]. Blank lines around it, and spaces that mean nothing, are no part of it."""
    if " " not in special:
        text = textwrap.dedent("\n".join(line.rstrip() for line in text.splitlines()))
    lines = text.splitlines()
    drawn = [number for number, line in enumerate(lines) if line.strip()]
    if not drawn:
        raise InputError("the map is empty")
    rows = lines[drawn[0] : drawn[-1] + 1]
    for line, row in enumerate(rows, start=drawn[0] + 1):
        if strange := [symbol for symbol in set(row) if symbol not in special and not symbol.isalpha()]:
            column = min(map(row.index, strange))
            raise InputError(
                f"line {line}, column {column + 1}: {row[column]!r} is neither a letter nor one of {special!r}; "
                "remove it, or list it in wall_symbols, floor_symbols or goal_symbols"
            )
        if len(row) != len(rows[0]):
            raise InputError(f"line {line} has {len(row)} cells, but the map's first row has {len(rows[0])}")
    return np.array(rows).view("U1").reshape(len(rows), -1)
