import numpy as np
import pandas as pd
import pytest

import bihrl
from bihrl import Trajectory
from worlds import grid

CLEAN = "trajectory,state,action\n007,x0y0_R_B,E\n007,x1y0_R_B,Pickup\n007,x1y0_taxi_B,\nNA,done,\n"
WANTED = [Trajectory(["x0y0_R_B", "x1y0_R_B", "x1y0_taxi_B"], ["E", "Pickup"], id="007"), Trajectory(["done"], id="NA")]
AWKWARD = ["NA", "null", "007", "1e3", "Åland", "<b>", "=1+1", "7", "a,b"]


@pytest.fixture
def read(tmp_path, taxi):
    def read(content, mdp=taxi):
        path = tmp_path / "rides.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return bihrl.read_trajectories(path, mdp)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("trajectory,state,action", "Trajectory,STATE,Action"),
        "\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace(",\n", "\n").rstrip(),
        "".join(f"{number or ''},{line}\n" for number, line in enumerate(CLEAN.splitlines())),
        "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()).replace('""', "NA"),
    ],
    ids=["clean", "Windows", "CR", "semicolons", "tabs", "spaces", "case", "empty rows", "short rows", "index", "R"],
)
def test_files_as_people_save_them(read, text):
    assert read(text) == WANTED


def test_actions_are_optional(read):
    assert read("state,trajectory\nx0y0_R_B,a\nx1y0_R_B,a\n") == [Trajectory(["x0y0_R_B", "x1y0_R_B"], id="a")]


def test_labels_stay_text(read):
    mdp = grid(3, -1).mdp(states=AWKWARD, actions=AWKWARD[:4])
    states, actions = (
        ["NA", "NA", "null", "007", "<b>", "Åland", "1e3", "=1+1", "7", "a,b"],
        [0, 1, 1, 2, 3, 3, 2, 1, 1],
    )
    actions = [AWKWARD[action] for action in actions]
    frame = pd.DataFrame({"trajectory": "1e3", "state": states, "action": [*actions, None], "subject": "null"})
    wanted = [Trajectory(states, actions, id="1e3", subject="null")]
    assert read(frame.to_csv(), mdp) == bihrl.read_trajectories(frame, mdp) == wanted


def test_integer_labels_survive_a_column_of_floats(read):
    mdp, frame = grid(2, -1).mdp(), pd.DataFrame({"trajectory": "a", "state": [0, 0, 1], "action": [0, 1, np.nan]})
    assert read(frame.to_csv(), mdp) == bihrl.read_trajectories(frame, mdp) == [Trajectory([0, 0, 1], [0, 1], id="a")]


def test_subjects_and_tasks_may_reuse_a_name(read):
    mdps = {1: grid(2, -1).mdp(), 2: grid(2, -1).mdp(states="abcd")}
    text = "subject,task,trajectory,state\nann,1,t,0\nann,1,t,1\nbo,1,t,3\nbo,2,t,d\n"
    found = [(own.subject, own.task, own.states) for own in read(text, mdps)]
    assert found == [("ann", 1, (0, 1)), ("bo", 1, (3,)), ("bo", 2, ("d",))]
    with pytest.raises(ValueError, match="line 5: unknown task '3'"):
        read(text.replace("bo,2", "bo,3"), mdps)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "rides.csv is empty"),
        ("trajectory,state\n", "no row"),
        (CLEAN.replace("007", "Å").encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("My rides\n" + CLEAN, "line 1: the header must come first and have a column 'trajectory', but has 'My rides'"),
        (CLEAN.replace("action", "actions"), "rename the column 'actions' to 'action'"),
        (CLEAN.replace("action", "state"), "the column 'state' occurs twice"),
        ("\n" + CLEAN.replace("x1y0_R_B", "x1y0_R_"), "rides.csv, line 4: unknown state 'x1y0_R_'; did you mean"),
        (CLEAN.replace("Pickup", "pickup"), "line 3: unknown action 'pickup'; did you mean 'Pickup'"),
        (CLEAN.replace("Pickup", "N"), r"line 3 \(trajectory '007'\): action 'N' in state 'x1y0_R_B' cannot lead"),
        (CLEAN.replace("Pickup", ""), "line 3: the action is missing"),
        (CLEAN.replace("x1y0_R_B", ""), "line 3: the state is missing"),
        (CLEAN.replace("007,x1y0_taxi_B,\n", ""), "line 3: trajectory '007' ends with the action 'Pickup'"),
        (CLEAN.replace("NA,", ","), "line 5: the trajectory is missing"),
        (CLEAN + "007,done,\n", "line 6: trajectory '007' comes back"),
        (CLEAN.replace(",E", ",E,extra"), "line 2: there are 4 values, but the header has 3"),
    ],
)
def test_bad_files_are_refused_with_the_line_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)
