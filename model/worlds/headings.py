"""Which turns go back, left and right."""

from collections.abc import Collection

import numpy as np
from scipy import sparse

from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.geometry import LONGITUDE_AND_LATITUDE, PLANE, end_segments, is_in_degrees, link_lines, retraces
from bihrl.model.worlds.parts import Parts

KINDS = ("back", "left", "right")

_STRAIGHT = 30  # degrees, either way
_NEGLIGIBLE = 0.5  # degrees


def kinds_of_turn(
    parts: Parts, previous: Ints, state: Ints, following: Ints, pair: Ints, *, kinds: Collection[str]
) -> dict[str, Floats]:
    """Return an indicator [turn] for each of some `KINDS`, where `pair` is the one that is taken from `state`.

    The agent remembers its last state and not its last link. So where parallel links of different shapes lead from
    `previous` to `state`, the indicator is the mean over them.
    """
    if not kinds:
        return {}
    layout = parts.layout
    turn = np.arange(len(state))
    is_back = following == previous
    position = layout.position if layout.coordinates is None else layout.coordinates
    if layout.geometry is not None or layout.geometry_fault:
        lines = link_lines(parts)
        turn, arrival = _links_between(parts, previous, state)
        is_back = is_back[turn]
        is_back[is_back] = retraces(lines, arrival[is_back], pair[turn[is_back]])
        first, last = end_segments(lines)
        before, after = last[arrival], first[pair[turn]]
    elif position is not None:
        before, after = position[np.column_stack([previous, state])], position[np.column_stack([state, following])]
    marks = {"back": is_back}
    if {"left", "right"} & {*kinds}:
        angle = _change_of_heading(before, after, in_degrees=is_in_degrees(layout)) * (-1 if layout.is_grid else 1)
        if layout.coordinates is not None and layout.crs is None:
            _refuse_unstated_degrees(layout.coordinates, before, after, angle, ~is_back)
        marks |= {"left": ~is_back & (angle > _STRAIGHT), "right": ~is_back & (angle < -_STRAIGHT)}
    return {kind: np.bincount(turn, marks[kind]) / np.bincount(turn) for kind in kinds}


def _links_between(parts: Parts, tails: Ints, heads: Ints) -> tuple[Ints, Ints]:
    """Match each position in `tails` and `heads` with every pair that leads from the one to the other."""
    pairs = parts.pairs
    n_states = len(parts.states)
    keys, link = np.unique(pairs.state * n_states + pairs.transitions.indices, return_inverse=True)
    pairs_of_link = sparse.csr_array((np.ones(len(link)), (link, np.arange(len(link)))), (len(keys), len(link)))
    return pairs_of_link[keys.searchsorted(tails * n_states + heads)].nonzero()


def _change_of_heading(before: Floats, after: Floats, *, in_degrees: bool) -> Floats:
    """Return degrees anticlockwise between segments [turn, start and end, x and y]. Not moving is no turn."""
    steps = np.stack([before[:, 1] - before[:, 0], after[:, 1] - after[:, 0]])
    if in_degrees:
        steps[..., 0] -= 360 * np.round(steps[..., 0] / 360)  # across the antimeridian
        steps[..., 0] *= np.cos(np.radians(after[:, 0, 1]))
    arriving, leaving = steps @ [1, 1j]
    return np.where((arriving != 0) & (leaving != 0), np.angle(leaving * arriving.conjugate(), deg=True), 0)


def _refuse_unstated_degrees(coordinates: Floats, before: Floats, after: Floats, angle: Floats, counts: Bools) -> None:
    """Refuse places that look like longitude and latitude, if some turn would then be of another kind."""
    if not len(angle) or (abs(coordinates) > [360, 90]).any() or (coordinates % 1 == 0).all():
        return
    usual_step = np.median(np.linalg.norm(after[:, 1] - after[:, 0], axis=1))
    if usual_step > abs(coordinates[:, 1].mean()) / 10:  # a drawing lies about its origin, and a region far from it
        return
    other = _change_of_heading(before, after, in_degrees=True)
    side, other_side = (np.sign(degrees) * (abs(degrees) > _STRAIGHT) for degrees in (angle, other))
    if n_changed := (counts & (side != other_side) & (abs(angle - other) > _NEGLIGIBLE)).sum():
        raise InputError(
            f"x and y may be longitude and latitude, which would change {n_changed:,} of the turns; if they are, set "
            f'crs = "{LONGITUDE_AND_LATITUDE}", and if they are in one unit, such as metres, set crs = "{PLANE}"'
        )
