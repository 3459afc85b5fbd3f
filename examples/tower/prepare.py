"""Write the study's tables from the published recordings of people solving the Tower of London.

The data are from Jeroen Olieslagers and the Ma lab: a jsPsych file for each person, in
data/tower_of_london/subject_data/ of github.com/WeiJiMaLab/rush_hour. Credit them; the data are under their licence.

Three balls sit on pegs that hold 3, 2 and 1. The state "ab-c-o" has b on a, then c, and then an empty peg.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import permutations, product
from pathlib import Path
from typing import NamedTuple

import pandas as pd

BALLS, CAPACITY = "abc", (3, 2, 1)
N_PROBLEMS, N_FOLDS = 25, 3


class Move(NamedTuple):
    """A ball taken from one peg to another, which are counted from 0."""

    state: str
    source: int
    target: int
    next_state: str
    ball: str

    @property
    def action(self) -> str:
        """Its name, such as "1to3"."""
        return f"{self.source + 1}to{self.target + 1}"


def name_of(pegs: list[str]) -> str:
    """Name a board."""
    return "-".join(peg or "o" for peg in pegs)


def pegs_of(state: str) -> list[str]:
    """Return each peg's balls, from the bottom up."""
    return state.replace("o", "").split("-")


def moves_from(state: str) -> Iterator[Move]:
    """Give the moves that a board allows."""
    for source, target in permutations(range(len(CAPACITY)), 2):
        pegs = pegs_of(state)
        if pegs[source] and len(pegs[target]) < CAPACITY[target]:
            ball = pegs[source][-1]
            pegs[source], pegs[target] = pegs[source][:-1], pegs[target] + ball
            yield Move(state, source, target, name_of(pegs), ball)


STATES = sorted(
    name_of([order[:first], order[first : first + second], order[first + second :]])
    for order in map("".join, permutations(BALLS))
    for first, second in product(range(4), range(3))
    if 2 <= first + second <= 3
)
MOVES = [move for state in STATES for move in moves_from(state)]


def place_of(ball: str, state: str) -> tuple[int, str]:
    """Return a ball's peg, and the balls under it."""
    return next((at, peg.partition(ball)[0]) for at, peg in enumerate(pegs_of(state)) if ball in peg)


def is_settled(ball: str, state: str, goal: str) -> bool:
    """Say whether a ball is in its place, on the right balls."""
    return place_of(ball, state) == place_of(ball, goal)


def heuristic(state: str, goal: str) -> dict[str, int]:
    """Count the balls that are on the wrong peg, in the wrong place, and not settled."""
    places = [(place_of(ball, state), place_of(ball, goal)) for ball in BALLS]
    return {
        "unsolved": int(state != goal),
        "off_peg": sum(now[0] != then[0] for now, then in places),
        "misplaced": sum((now[0], len(now[1])) != (then[0], len(then[1])) for now, then in places),
        "unsettled": sum(now != then for now, then in places),
    }


def obstacles(state: str, goal: str) -> dict[str, int]:
    """Count what else may make a board look far from its goal."""
    pegs, wanted = pegs_of(state), pegs_of(goal)
    loose = [ball for ball in BALLS if not is_settled(ball, state, goal)]
    return {
        "wrong_shape": sum(abs(len(now) - len(then)) for now, then in zip(pegs, wanted, strict=True)) // 2,
        "buried": sum(len(pegs[place_of(ball, state)[0]].partition(ball)[2]) for ball in loose),
        "stack_not_begun": sum(peg[0] in loose for peg in wanted if len(peg) > 1),
        "peg1_not_begun": int(wanted[0][:1] in loose),
        "in_the_way": sum(len(now) for now, then in zip(pegs, wanted, strict=True) if then and now[:1] != then[0]),
        "full_tower": int(len(pegs[0]) == len(BALLS)),
    }


def pegs_used(move: Move) -> dict[str, bool]:
    """Describe a move by where the hand goes."""
    return {
        **{f"from_peg{peg + 1}": move.source == peg for peg in (1, 2)},
        **{f"to_peg{peg + 1}": move.target == peg for peg in (1, 2)},
        "onto_empty": not place_of(move.ball, move.next_state)[1],
    }


def pegs_shared(first: Move, second: Move) -> dict[str, bool]:
    """Describe a move by the one before it."""
    return {
        "same_source": first.source == second.source,
        "same_target": first.target == second.target,
        "refill": second.target == first.source and first.ball != second.ball,
    }


def own_tables() -> dict[str, pd.DataFrame]:
    """Return the tables that are kept beside the study. They follow from the rules alone, and cover every goal."""
    pairs = [(first, second) for first in MOVES for second in moves_from(first.next_state)]
    rows = {
        "obstacles.csv": [
            {"goal": goal, "state": state} | obstacles(state, goal) for goal, state in product(STATES, STATES)
        ],
        "pegs.csv": [{"state": move.state, "next": move.next_state} | pegs_used(move) for move in MOVES],
        "pairs.csv": [
            {"previous": a.state, "state": b.state, "next": b.next_state} | pegs_shared(a, b) for a, b in pairs
        ],
    }
    return {name: pd.DataFrame(some) * 1 for name, some in rows.items()}


def board_of(cell: str) -> str:
    """Name a board as the recordings hold it, with the balls as 1, 2 and 3."""
    return name_of(["".join(BALLS[ball - 1] for ball in peg if ball) for peg in json.loads(cell)])


def steps_of(path: Path) -> Iterator[tuple[object, ...]]:
    """Give one person's moves. A ball that was lifted and put back is no move, and its time goes to the next."""
    rows = pd.read_csv(path, dtype={"tol_problem_id": str}).dropna(subset="mouse_click")
    rows = rows[rows["tol_problem_id"].isin([str(problem) for problem in range(N_PROBLEMS)])]
    for problem, clicks in rows.groupby("tol_problem_id", sort=False):
        wasted = 0
        for lift, drop in zip(clicks[::2].itertuples(), clicks[1::2].itertuples(), strict=False):
            source, target = (int(click.mouse_click[-1]) - 1 for click in (lift, drop))
            if source == target:
                wasted += lift.rt + drop.rt
                continue
            after = board_of(drop.current_position)
            move = next(
                move for move in MOVES if (move.source, move.target, move.next_state) == (source, target, after)
            )
            times = round(wasted + lift.rt), round(drop.rt)
            yield int(problem) + 1, move.state, move.action, after, board_of(drop.tol_target), *times
            wasted = 0


def tables(originals: Path) -> dict[str, pd.DataFrame]:
    """Return each table by its file's name. People are numbered in the order of their files."""
    if not (paths := sorted(originals.glob("*.csv"))):
        raise ValueError(f"{originals} holds no .csv file")
    columns = ["subject", "problem", "state", "action", "next_state", "goal", "think_ms", "move_ms"]
    steps = pd.DataFrame([(at, *step) for at, path in enumerate(paths, 1) for step in steps_of(path)], columns=columns)
    goals = sorted(set(steps["goal"]))
    steps["fold"] = [goals.index(goal) % N_FOLDS + 1 for goal in steps["goal"]]
    moves = [(move.state, move.action, move.next_state, move.ball) for move in MOVES]
    twice = [(a.state, b.state, b.next_state, 1) for a in MOVES for b in moves_from(a.next_state) if a.ball == b.ball]
    settled = [
        (goal, f"settle_{ball}", state)
        for goal, ball, state in product(goals, BALLS, STATES)
        if is_settled(ball, state, goal)
    ]
    return {
        "steps.csv.gz": steps,
        "moves.csv": pd.DataFrame(moves, columns=["state", "action", "next_state", "ball"]),
        "heuristic.csv": pd.DataFrame(
            [{"goal": goal, "state": state} | heuristic(state, goal) for goal, state in product(goals, STATES)]
        ),
        "subgoals.csv": pd.DataFrame(settled, columns=["goal", "option", "state"]),
        "cues.csv": pd.DataFrame(twice, columns=["previous", "state", "next", "same_ball"]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("originals", type=Path, help="the folder that holds a file for each person")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent, help="the folder to write into")
    given = parser.parse_args()
    try:
        for name, table in (tables(given.originals) | own_tables()).items():
            table.to_csv(given.out / name, index=False, lineterminator="\n")
    except (OSError, ValueError, KeyError) as error:
        parser.exit(1, f"Error: {error}\n")
