import csv

import pandas as pd
import xarray as xr

import bihrl
from bihrl.analysis.results.exports import write_segments

LABELS = ["=1+1", "+a", "-b", "@c", "two\nlines", "-1", "Å"]


def test_a_spreadsheet_takes_no_label_in_the_segments_for_a_formula(tmp_path):
    described = dict.fromkeys(["trajectory", "state", "action", "next_state", "likeliest"], ("step", LABELS))
    numbers = dict.fromkeys(["time", "decision", "primitive"], ("step", [-1] * 7))
    segments = xr.Dataset(
        described | numbers | {"probability": (("step", "option"), [[0.5]] * 7)}, {"option": ["a\nb"]}
    )
    write_segments(segments, tmp_path / "segments.csv", overwrite=False)
    rows = list(csv.DictReader((tmp_path / "segments.csv").read_text(encoding="utf-8").splitlines()))
    for column in described:
        assert [row[column] for row in rows] == ["'=1+1", "'+a", "'-b", "'@c", r"two\nlines", "-1", "Å"]
    assert (rows[0]["time"], rows[0][r"p[a\nb]"]) == ("-1", "0.5")


def test_trajectories_keep_their_labels(tmp_path):
    line = bihrl.MDP.from_graph(pd.DataFrame({"from": LABELS[:-1], "to": LABELS[1:]}), discount=0.9, directed=False)
    written = [bihrl.Trajectory(LABELS, LABELS[1:], id="=A1")]
    bihrl.write_trajectories(written, tmp_path / "out.csv")
    assert bihrl.read_trajectories(tmp_path / "out.csv", line) == written
