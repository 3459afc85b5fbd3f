import io
import json

import numpy as np
import pandas as pd
import pytest

import bihrl
from bihrl import Trajectory
from saved_forms import SAVED_FORMS
from worlds import grid

CLEAN = "trajectory,state,action\n007,x0y0_R_B,E\n007,x1y0_R_B,Pickup\n007,x1y0_taxi_B,\nNA,done,\n"
WANTED = [Trajectory(["x0y0_R_B", "x1y0_R_B", "x1y0_taxi_B"], ["E", "Pickup"], id="007"), Trajectory(["done"], id="NA")]
AWKWARD = ["NA", "null", "007", "1e3", "Åland", "<b>", "=1+1", "7", "a,b"]


@pytest.fixture
def read(tmp_path, taxi):
    def read(content, mdp=taxi, name="rides.csv", **arguments):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return bihrl.read_trajectories(path, mdp, **arguments)

    return read


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_files_as_people_save_them(read, form):
    assert read(SAVED_FORMS[form](CLEAN)) == WANTED


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_row_for_each_trajectory(read, form):
    text = "trajectory,path,actions\n007,x0y0_R_B > x1y0_R_B>x1y0_taxi_B,E>Pickup\nNA,done,\n"
    assert read(SAVED_FORMS[form](text), path_separator=">") == WANTED


@pytest.mark.parametrize("edit", [lambda text: text, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n")])
def test_json_lines(read, edit):
    by_step = pd.read_csv(io.StringIO(CLEAN), keep_default_na=False, dtype=str).to_json(orient="records", lines=True)
    by_path = "".join(json.dumps({"trajectory": t.id, "path": t.states, "actions": t.actions}) + "\n" for t in WANTED)
    assert read(edit(by_step), name="rides.jsonl") == read(edit(by_path), name="rides.jsonl") == WANTED
    with pytest.raises(ValueError, match="line 2: each line must be one JSON object"):
        read(by_path[:-3], name="rides.jsonl")


def test_json_numbers_and_lists_find_text_and_tuple_labels(read):
    mdp = grid(2, -1).mdp(states=["0", (0, 1), 2, 3])
    assert read('{"path": [0, [0, 1], "3"]}', mdp, name="a.jsonl") == [Trajectory(["0", (0, 1), 3], id=1)]


def test_a_folder_of_participants_with_their_own_columns(tmp_path):
    for name, first in [("bo", 1), ("ann", 0)]:
        rows = [f"{block},1,{cell},{cell + 0.5},left" for block in ("practice", "A", "B") for cell in (first, 0, 2)]
        (tmp_path / f"{name}.tsv").write_text("\n".join(["Block,Trial,Cell,RT,Hand", *rows]).replace(",", "\t"))
    columns = {"trajectory": ["block", "trial"], "state": "cell", "subject": "file"}
    data = bihrl.read_trajectories(
        tmp_path / "*.tsv", grid(2, -1).mdp(), columns=columns, where={"block": ["A", "B"], "trial": 1}
    )
    assert [(own.subject, own.id) for own in data] == [("ann", "A/1"), ("ann", "B/1"), ("bo", "A/1"), ("bo", "B/1")]
    assert data[2].states == (1, 0, 2)
    assert data[2].extra == {"Block": "A", "Trial": "1", "RT": ("1.5", "0.5", "2.5"), "Hand": "left"}
    assert data.rows_filtered == 6


def test_going_on_after_the_goal_is_an_error_unless_it_is_truncated(read):
    mdp, text = grid(2, -1).mdp(), "trajectory,state,action,goal\na,0,1,1\na,1,2,1\na,3,0,1\na,1,,1\nb,2,1,3\nb,3,,3\n"
    with pytest.raises(ValueError, match=r"line 4: trajectory 'a' goes on after reaching 1.*after_goal"):
        read(text, mdp)
    data = read(text, mdp, after_goal="truncate")
    assert data == [Trajectory([0, 1], [1], id="a", goal=1), Trajectory([2, 3], [1], id="b", goal=3)]
    assert (data.trajectories_truncated, data.steps_truncated) == (1, 2)


def test_coordinates_name_cells_and_a_blank_subject_carries_on(read):
    mdp, text = bihrl.MDP.from_grid("..\n..", discount=0.9), "trajectory,x,y,subject\na,0,0,ann\na,1,0,\na,1,1,\n"
    wanted = [Trajectory(["x0y0", "x1y0", "x1y1"], id="a", subject="ann")]
    assert read(text, mdp, columns={"state": ["x", "y"]}) == wanted
    assert (
        read('{"trajectory": "a", "subject": "ann", "path": [[0, 0], [1, 0], [1, 1]]}', mdp, name="a.jsonl") == wanted
    )


def test_files_that_disagree_on_their_columns_are_refused(tmp_path, taxi):
    for name in ("goal", "target"):
        (tmp_path / f"{name}.csv").write_text(f"trajectory,state,{name}\na,done,done\n")
    with pytest.raises(ValueError, match=r"target\.csv, line 1: the column 'goal' is missing"):
        bihrl.read_trajectories(tmp_path / "*.csv", taxi)


def test_what_is_written_reads_back(tmp_path):
    mdps = {"=1+1": grid(3, -1).mdp(states=[*AWKWARD[:-1], (0, 1)], actions=["NA", 1, "a,b", '"'])}
    starts = [Trajectory([label], id=label, subject="null", task="=1+1", goal=(0, 1)) for label in AWKWARD[:-1]]
    drawn = bihrl.simulate(bihrl.goal_tasks(mdps, starts, reward=0), (), starts, beta=1, seed=0)
    bihrl.write_trajectories(drawn, tmp_path / "out.csv")
    for ours, theirs in zip(bihrl.read_trajectories(tmp_path / "out.csv", mdps), drawn, strict=True):
        assert ours == Trajectory(theirs.states, theirs.actions, id=theirs.id, subject="null", task="=1+1", goal=(0, 1))


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (CLEAN, {"columns": {"states": "state"}}, "unknown role 'states'; did you mean 'state'"),
        (CLEAN, {"columns": {"subject": "who"}}, "have a column 'who'"),
        (CLEAN, {"where": {"trajectory": "07"}}, "in the column 'trajectory', unknown value '07'; did you mean '007'"),
        (CLEAN, {"where": {"trajectory": "NA", "action": "E"}}, "no row meets all the conditions"),
        (CLEAN, {"columns": {"actions": "action"}}, "'actions' does not apply to a table with a row for each step"),
        ("trajectory,state,subject\na,x0y0_R_B,\na,x0y0_R_B,bo\n", {}, "line 2: the subject is blank"),
        ("trajectory,state,Participant\n1,x0y0_R_B,ann\n1,x0y0_R_B,bo\n", {}, "the participant changes within"),
        ("trajectory,state,Participant ID\n1,x0y0_R_B,a\n1,x0y0_R_B,b\n", {}, "the participant id changes within"),
        (CLEAN, {"after_goal": "cut"}, "unknown after_goal 'cut'"),
        ("path\nx0y0_R_B;x1y0_R_B\n", {}, "line 2: set path_separator"),
        ("path,actions\nx0y0_R_B x1y0_R_B,E E E\n", {"path_separator": " "}, "2 states need 1 or 2 actions, not 3"),
        ("path\nx0y0_R_B,x1y0_R_B\n", {"path_separator": ","}, "line 2: there are 2 values"),
        ("path,goal\nx0y0_R_B,home\n", {"path_separator": " "}, "line 2: goal: unknown state 'home'"),
        ("trajectory,state,goal\na,x0y0_R_B,done\na,x1y0_R_B,x1y0_R_B\n", {}, "more than one goal"),
    ],
)
def test_bad_arguments_are_named(read, text, arguments, message):
    with pytest.raises(ValueError, match=message):
        read(text, **arguments)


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
        ("My rides\n" + CLEAN.replace("Pickup", "Wait"), "line 4: unknown action 'Wait'"),
        (CLEAN.replace("action", "actions"), "rename the column 'actions' to 'action'"),
        (CLEAN.replace("action", "state"), "the column 'state' occurs twice"),
        ("\n" + CLEAN.replace("x1y0_R_B", "x1y0_R_"), "rides.csv, line 4: unknown state 'x1y0_R_'; did you mean"),
        (CLEAN.replace("Pickup", "pickup"), "line 3: unknown action 'pickup'; did you mean 'Pickup'"),
        (CLEAN.replace("Pickup", "N"), r"line 3 \(trajectory '007'\): action 'N' in state 'x1y0_R_B' cannot lead"),
        (CLEAN.replace("Pickup", ""), "line 3: the action is missing"),
        (CLEAN.replace("x1y0_R_B", ""), "line 3: the state is missing"),
        (CLEAN.replace("NA,", ","), "line 5: the trajectory is missing"),
        (CLEAN + "007,done,\n", "line 6: trajectory '007' comes back"),
        (CLEAN.replace(",E", ",E,extra"), "line 2: there are 4 values, but the header names 3"),
    ],
)
def test_bad_files_are_refused_with_the_line_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)
