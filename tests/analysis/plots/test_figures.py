"""Figures and tables to publish, from one small study whose answers can be worked out by hand."""

import json
import xml.etree.ElementTree as ET
from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from matplotlib.collections import PathCollection, QuadMesh
from numpy.testing import assert_allclose
from scipy import stats
from typer.testing import CliRunner

import bihrl
from bihrl._cli import app
from bihrl._study import Study
from bihrl.analysis.results.exports import segments_table

pytestmark = pytest.mark.filterwarnings("ignore:the fit did not converge")

STUDY = """\
[trajectories]
files = "people/*.csv"
columns = { subject = "file", trajectory = "trial" }
hold_out = { trial = 4 }
[world]
graph = "links.csv"
directed = false
places = "places.csv"
goal_reward = 0
discount = 0.9
[[options]]
clusters = [["a", "b"], ["c", "$d"]]
[priors]
omega = { dist = "Bernoulli", p = 0.5, per = "subject" }
beta = { dist = "Gamma", mu = 1, sigma = 0.3 }
[sampler]
draws = 20
tune = 10
chains = 2
seed = 0
"""
PLACES = {"a": (0, 0), "b": (3, 0), "c": (3, 2), "$d": (0, 2)}
SQUARE = bihrl.MDP.from_graph(nx.cycle_graph(PLACES), discount=0.9)
ROUTES = [["a", "b", "c"], ["a", "$d", "c"], ["a", "b", "a", "b", "c"]]


def run(command, status=0):
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def words_in(figure):
    return {text.get_text() for text in figure.findobj(plt.Text)}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("square")
    nx.to_pandas_edgelist(nx.cycle_graph(PLACES)).to_csv(folder / "links.csv", index=False)
    pd.DataFrame(PLACES, ["x", "y"]).T.rename_axis("state").to_csv(folder / "places.csv")
    (folder / "people").mkdir()
    for person in range(5):
        paths = [ROUTES[(person + trial) % 3] for trial in range(4)]
        times = [
            [100 * person + 10 * trial + step for step in range(len(path) - 1)] for trial, path in enumerate(paths)
        ]
        columns = {"trial": [1, 2, 3, 4], "path": map(json.dumps, paths), "goal": "c", "time": map(json.dumps, times)}
        pd.DataFrame(columns).to_csv(folder / "people" / f"p{person}.csv", index=False)
    (folder / "study.toml").write_text(STUDY)
    return Study(folder / "study.toml")


@pytest.fixture(scope="module")
def idata(study):
    idata = study.fit(None)
    idata["segments"] = bihrl.segment(idata, study.model, draws=4)
    return idata


def test_one_flag_writes_every_figure_and_table(idata, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bihrl.save_result(idata, "posterior.nc")
    run("report posterior.nc --export svg")
    figures = {"world", "traffic", "posterior", "posterior_omega", "held_out_choices", "segments"}
    assert {path.name for path in Path("figures").iterdir()} == {f"{name}.svg" for name in figures}
    assert "a_to_$d" in set(ET.parse("figures/posterior_omega.svg").getroot().itertext())
    assert_allclose(pd.read_csv("tables/held_out.csv")["elpd"], idata["held_out"]["elpd"])
    table = pd.read_csv("tables/posterior.csv", index_col="variable")
    assert table.loc["beta", "mean"] == pytest.approx(idata["posterior"]["beta"].mean())
    assert "pass --overwrite" in run("report posterior.nc --export pdf", 1).stderr


def test_an_export_replaces_nothing_unasked(idata, tmp_path):
    bare = xr.DataTree.from_dict({"posterior": idata["posterior"].to_dataset()[["beta"]]})
    figure, table = bihrl.export_report(bare, tmp_path)
    content = figure.read_bytes()
    assert content.startswith(b"%PDF")
    table.unlink()
    with pytest.raises(FileExistsError):
        bihrl.export_report(bare, tmp_path)
    assert not table.exists()
    assert bihrl.export_report(bare, tmp_path, overwrite=True)[0].read_bytes() == content


def test_the_segments_join_to_the_participants_files(study, idata):
    table = segments_table(idata["segments"].to_dataset())
    assert len(table) == 5 * sum(len(route) - 1 for route in ROUTES)
    for row in table.itertuples():
        original = pd.read_csv(study.path.parent / "people" / f"{row.file}.csv", index_col="trial").loc[int(row.id)]
        assert (row.subject, row.goal) == (row.file, "c")
        assert row.state == json.loads(original["path"])[row.time]
        assert int(row.data_time) == json.loads(original["time"])[row.time]
    assert (table.query("time == 0")["p_decision"] == 1).all()
    assert (table["p_decision"] >= table["p_primitive"]).all()


def test_the_map_names_each_state_at_the_users_place(idata):
    panel = bihrl.plots.world(idata).axes[0]
    assert {text.get_text(): text.xy for text in panel.texts} == PLACES


def test_the_heat_map_has_each_subjects_means_under_their_name(idata):
    panel = bihrl.plots.posterior(idata, "omega").axes[0]
    subjects, options = ([label.get_text() for label in axis.get_ticklabels()] for axis in (panel.xaxis, panel.yaxis))
    means = idata["posterior"]["omega"].mean(("chain", "draw")).sel(subject=subjects, option=options)
    assert_allclose(panel.findobj(QuadMesh)[0].get_array(), means.T)


def test_the_segments_show_each_distinct_route_once(idata):
    timelines = [panel for panel in bihrl.plots.segments(idata).axes if panel.get_ylabel()]
    assert sorted([label.get_text() for label in panel.get_xticklabels()] for panel in timelines) == sorted(ROUTES)
    assert "trajectory 3, subject p1, goal c" in words_in(bihrl.plots.segments(idata, [3]))


def test_all_options_are_marked_in_one_collection():
    options = bihrl.candidates.every_state(SQUARE)
    with pm.Model(coords=bihrl.coords(SQUARE, options)) as model:
        omega = pm.Bernoulli("omega", [0.001, 0.999, 0.001, 0.001], dims="option")
        walks = [bihrl.Trajectory(["a"])]
        bihrl.HierarchicalPlanner("walks", SQUARE.with_places(PLACES), options, omega=omega, beta=1, observed=walks)
    fit = bihrl.sample(10, tune=0, chains=1, seed=0, model=model, progressbar=False)
    _, marks = bihrl.plots.world(fit).axes[-1].findobj(PathCollection)
    assert sorted(map(tuple, marks.get_offsets())) == sorted(PLACES.values())
    assert tuple(marks.get_offsets()[marks.get_facecolor().sum(axis=1).argmin()]) == PLACES["b"]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda idata: bihrl.plots.posterior(idata, "betta"), "did you mean 'beta'"),
        (lambda idata: bihrl.plots.posterior(idata, ["beta", "omega"]), "name one variable"),
        (lambda idata: bihrl.plots.segments(idata, "nobody"), "unknown trajectory"),
        (bihrl.plots.comparison, r"no group 'comparison'; add it"),
        (bihrl.plots.traces, "at least 2 chains of 50 draws"),
    ],
)
def test_a_figure_that_cannot_be_drawn_says_why(idata, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(idata)


@pytest.mark.parametrize("has_actions", [True, False])
def test_predicted_choices_are_binomial_under_a_known_policy(has_actions):
    mdp = bihrl.MDP.from_grid("...\n..G", discount=0.9)
    east = bihrl.Trajectory(["x1y0", "x2y0"], ["E"] if has_actions else None)
    south = bihrl.Trajectory(["x1y0", "x1y1"], ["S"] if has_actions else None)
    rare = bihrl.Trajectory(["x0y0", "x1y0"])
    with pm.Model() as model:
        bihrl.HierarchicalPlanner(
            "walks", mdp, beta=pm.HalfNormal("beta"), observed=[east] * 30 + [south] * 10 + [rare]
        )
    fit = xr.DataTree.from_dict({"posterior": xr.Dataset({"beta": (("chain", "draw"), [[1.0]])})})
    table = bihrl.predict_choices(fit, model, draws=1000, seed=0).to_dataframe().set_index("first_step")
    row = table.loc["E" if has_actions else "x2y0"]
    p = float(bihrl.plan(mdp, beta=1).policy.sel(state="x1y0", choice="E"))
    assert set(table["start"]) == {"x1y0"}
    assert (row["trips"], row["observed"]) == (40, 0.75)
    assert row["predicted"] == pytest.approx(p, abs=4 * np.sqrt(p * (1 - p) / 40_000))
    assert_allclose([40 * row["q5"], 40 * row["q95"]], stats.binom(40, p).ppf([0.05, 0.95]), atol=1)


@pytest.mark.parametrize(
    ("places", "message"),
    [
        ("{ a = [0, 0] }", "places: state 'b' has no place"),
        ("{ e = [0, 0] }", "places: unknown state 'e'"),
        ("{ a = [0] }", "must be two numbers"),
        ('"links.csv"', "column 'state'"),
    ],
)
def test_bad_places_are_refused(study, places, message):
    with pytest.raises(ValueError, match=message):
        _ = Study(study.path, STUDY.replace('"places.csv"', places)).by_task


def test_a_result_records_its_file_of_places(idata):
    assert "places.csv" in json.loads(idata.attrs["input_sha256"])
