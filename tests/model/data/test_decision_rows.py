"""Tables with a row for each decision, and no row for where the last one led."""

import pandas as pd
import pytest

import bihrl
from bihrl import MDP, Trajectory
from saved_forms import SAVED_FORMS

ROOM = MDP.from_grid("...\n..G", discount=0.9)
PANEL = "trajectory,state,action\n1,x0y0,E\n1,x1y0,E\n1,x2y0,S\n"
LOG = "trajectory,state,action,next_state\n1,x0y0,E,x1y0\n1,x1y0,E,x2y0\n1,x2y0,S,x2y1\n"
STATES = ["x0y0", "x1y0", "x2y0", "x2y1"]
SWITCH = MDP.from_table(pd.DataFrame({"state": "on", "action": ["NA", "go"], "next_state": "on"}), discount=0.9)


@pytest.fixture
def read(tmp_path):
    def read(text, mdp=ROOM, **arguments):
        (tmp_path / "walks.csv").write_bytes(text.encode())
        return bihrl.read_trajectories(tmp_path / "walks.csv", mdp, **arguments)

    return read


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_three_rows_are_three_decisions(read, form):
    assert read(SAVED_FORMS[form](PANEL)) == [Trajectory(STATES[:3], "EES", id="1")]
    assert read(SAVED_FORMS[form](LOG)) == [Trajectory(STATES, "EES", id="1")]


@pytest.mark.parametrize(
    ("text", "arguments", "wanted"),
    [
        (LOG, {"columns": {"action": []}}, Trajectory(STATES, id="1")),
        (LOG, {"columns": {"next_state": []}}, Trajectory(STATES[:3], "EES", id="1")),
        (LOG.replace("next_state", "to"), {"columns": {"next_state": "to"}}, Trajectory(STATES, "EES", id="1")),
        (LOG + "1,x2y1,,\n", {}, Trajectory(STATES, "EES", id="1")),
        (LOG.replace("x2y1", "NA"), {}, Trajectory(STATES[:3], "EES", id="1")),
        (LOG + "1,x2y1,N,x2y0\n", {"after_goal": "truncate"}, Trajectory(STATES, "EES", id="1")),
        (PANEL + "1,x2y1,N\n", {"after_goal": "truncate"}, Trajectory(STATES, "EES", id="1")),
        ("path,actions\nx0y0 x1y0,E S\n", {"path_separator": " "}, Trajectory(STATES[:2], "ES", id=2)),
    ],
)
def test_other_layouts(read, text, arguments, wanted):
    data = read(text, **arguments)
    assert data == [wanted]
    assert data.steps_truncated == ("after_goal" in arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOG.replace("1,x1y0,E,x2y0\n", ""), "line 2: the next_state is 'x1y0', but the next row's state is 'x2y0'"),
        (LOG.replace("x2y1", "x2y9"), "line 4: next_state: unknown state 'x2y9'"),
        (LOG.replace("x2y1", "x1y0"), r"line 4 \(trajectory '1'\): action 'S' in state 'x2y0' cannot lead to 'x1y0'"),
        (LOG.replace("S,", ","), "line 4: the action is missing"),
        (PANEL.replace(",S", ",South"), "line 4: unknown action 'South'"),
        (PANEL + "1,x2y1,N\n", "line 5: trajectory '1' goes on after reaching 'x2y1'"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_name_that_is_spelt_two_ways_is_refused(read):
    with pytest.raises(ValueError, match="'A' and 'a' would be read as two trajectory names"):
        read("trajectory,state,action\nA,x0y0,E\na,x1y0,E\n")


def test_na_closes_trajectories_if_it_closes_all_of_them(read):
    text = "trajectory,state,action\na,on,go\na,on,NA\nb,on,NA\nb,on,NA\n"
    assert [trajectory.actions for trajectory in read(text, SWITCH)] == [("go",), ("NA",)]
    assert [trajectory.actions for trajectory in read(text + "b,on,go\n", SWITCH)] == [("go", "NA"), ("NA", "NA", "go")]


def test_what_is_written_reads_back(tmp_path):
    written = [
        Trajectory(STATES[:3], "EES", id="a"),
        Trajectory(STATES, "EES", id="b"),
        Trajectory(["x0y0"], "N", id="c"),
    ]
    bihrl.write_trajectories(written, tmp_path / "out.csv")
    assert bihrl.read_trajectories(tmp_path / "out.csv", ROOM) == written
