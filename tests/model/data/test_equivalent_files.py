"""One experiment, written in many ways, gives the same trajectories, split, groups and covariates."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

import bihrl
from bihrl.model.data.columns import by_trajectory, groups_by, step_times

ROOM = bihrl.MDP.from_grid("...\n...", discount=0.9)
MOVES = {"N": (0, -1), "S": (0, 1), "E": (1, 0), "W": (-1, 0)}
TRUTHS = [("false", "true"), ("FALSE", "TRUE"), ("False", "True"), ("0", "1")]
WHOLE = ["{}", "{}.0", "{:.2e}"]
ABOUT = ("subject", "phase", "block", "hard", "load")


def trials_of(rng):
    trials = []
    for subject in (2, 10, 100):
        for number, phase in enumerate(["practice", "train", "train", "test"]):
            places = [(0, 0)]
            for move in (actions := rng.choice(list(MOVES), rng.integers(2, 5)).tolist()):
                places.append(tuple(np.clip(np.add(places[-1], MOVES[move]), 0, (2, 1))))
            about = subject, phase, 1 + number % 2, bool((number + subject // 10) % 2), rng.integers(1, 40) / 4 + 0.125
            steps = {"path": [f"x{x}y{y}" for x, y in places], "actions": actions}
            times = (rng.permutation(len(actions)) / 4 + 0.25).tolist()
            trials.append(dict(zip(ABOUT, about, strict=True)) | steps | {"trajectory": number + 1, "rt": times})
    return trials


def rows_of(trials, rng, shape, blank, decimal):
    """Spell each cell anew, and write what describes a trajectory in all its rows or only in some."""

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def spelt(value):
        if isinstance(value, bool):
            return pick(TRUTHS)[value]
        if isinstance(value, str):
            return value
        if isinstance(value, float):
            return pick(["{}", "{:.4f}"]).format(value).replace(".", decimal)
        return pick(WHOLE if decimal == "." else WHOLE[:1]).format(value)

    n_written = pick([lambda n: n, lambda n: n - 1, lambda n: 1])
    for trial in trials:
        if shape in ("lists", "separated"):
            listed = {name: trial[name] for name in ("path", "actions", "rt")}
            write = pick([json.dumps, str]) if shape == "lists" else lambda items: ">".join(map(spelt, items))
            about = {name: spelt(trial[name]) for name in ("trajectory", *ABOUT)}
            yield about | {name: write(items) for name, items in listed.items()}
            continue
        n_steps = len(trial["actions"])
        n_rows = n_steps + (shape == "states")
        for at in range(n_rows):
            row = {"trajectory": spelt(trial["trajectory"]), "state": trial["path"][at]}
            row |= {name: spelt(trial[name]) if at < n_written(n_rows) else blank for name in ABOUT}
            row["action"], row["rt"] = (trial["actions"][at], spelt(trial["rt"][at])) if at < n_steps else (blank,) * 2
            yield row | ({"next_state": trial["path"][at + 1]} if shape == "decisions" else {})


def written(trials, rng, folder):
    shape = rng.choice(["states", "decisions", "lists", "separated"])
    medium = rng.choice([",", ";", "\t", "json", "frame"])
    blank = str(rng.choice(["", "NA"]))
    decimal = str(rng.choice([".", ","])) if medium == ";" else "."

    def frame_of(some):
        frame = pd.DataFrame(rows_of(some, rng, shape, blank, decimal))
        frame = frame[rng.permutation(frame.columns)]
        return frame.rename(columns=[str, str.upper, lambda name: name.replace("_", " ").title()][rng.integers(3)])

    if medium == "frame":
        frame = frame_of(trials)
        levels = frame.columns[: rng.integers(3)].tolist()
        return frame.set_index(levels) if levels else frame
    by_subject = {
        subject: frame_of([each for each in trials if each["subject"] == subject]) for subject in (2, 10, 100)
    }
    is_joined = medium != "json" and rng.random() < 0.5
    for subject, frame in by_subject.items():
        if medium == "json":
            text = frame.to_json(orient="records") + "\n"
        else:
            text = "" if is_joined else str(rng.choice(["", "Maze study\n\n"]))
            quoting = int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
            text += frame.to_csv(sep=medium, index=bool(rng.integers(2)), quoting=quoting)
        with (folder / ("all.txt" if is_joined else f"p{subject}.txt")).open("a", encoding="utf-8") as file:
            file.write(text)
    return folder / "*.txt"


@pytest.mark.parametrize("seed", range(150))
def test_every_way_of_writing_gives_the_same(seed, tmp_path):
    rng = np.random.default_rng(seed)
    trials = trials_of(rng)
    selection = {"where": {"Phase": ["train", "TEST"]}, "hold_out": {"phase": "test", "block": [2, "2.0"][seed % 2]}}
    walks = bihrl.read_trajectories(written(trials, rng, tmp_path), ROOM, path_separator=">", **selection)

    for found, phase in [(walks, "train"), (walks.held_out, "test")]:
        wanted = [trial for trial in trials if trial["phase"] == phase]
        assert [(list(walk.states), list(walk.actions)) for walk in found] == [
            (trial["path"], trial["actions"]) for trial in wanted
        ]
        assert [walk.number for walk in found] == [trial["trajectory"] - 1 for trial in wanted]
        for column in ("subject", "block", "hard"):
            assert groups_by(found, column)[1].tolist() == pd.factorize(pd.DataFrame(wanted)[column])[0].tolist()
        for column, values in [
            ("load", [trial["load"] for trial in wanted]),
            ("hard=true", [trial["hard"] for trial in wanted]),
            ("block=2", [trial["block"] == 2 for trial in wanted]),
        ]:
            assert by_trajectory(found, column, must_vary=phase == "train").tolist() == values
        assert step_times(found, "rt", cumulative=False).tolist() == [time for each in wanted for time in each["rt"]]
