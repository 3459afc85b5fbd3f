"""`bihrl predict`, `bihrl design` and `FittedAgent`, on one small town."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bihrl
from processes import run

STUDY = """\
trajectories = "trips.csv"
demand = "od.csv"
[world]
graph = "links.csv"
directed = false
places = "nodes.csv"
crs = "EPSG:32631"
reward = -1
features = ["km", "toll"]
goal_reward = 0
discount = 1
[planner]
backup = "logsumexp"
[priors]
theta = { dist = "Normal", mu = -1, sigma = 0.8 }
beta = 1
[sampler]
method = "laplace"
seed = 0
[simulation]
theta = { km = -1, toll = -0.5 }
goals = ["C", "D"]
count = 200
seed = 0
[scenarios.works]
close = ["=r2"]
[scenarios."<b>"]
world = { graph = "more.csv" }
"""
LINKS = "link_id,source,target,km,toll\nr1,A,B,1,0\n=r2,B,C,1,1\nr3,A,D,1,0\nr4,D,C,2,0\n"
FILES = {
    "study.toml": STUDY,
    "links.csv": LINKS,
    "more.csv": f"{LINKS}r5,A,C,1,0\n",
    "nodes.csv": "state,x,y\nA,500000,0\nB,501000,0\nC,501000,1000\nD,500000,1000\n",
    "od.csv": "start,goal,count\nA,C,100\nB,D,50\nD,A,0\n",
}
RESULTS = Path("study-results")


@pytest.fixture(scope="module")
def predicted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run("simulate study.toml")
        return folder, run("predict study.toml --unit km")


@pytest.fixture
def town(predicted, tmp_path, monkeypatch):
    shutil.copytree(predicted[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return predicted[1]


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def test_predict_fits_first_and_writes_tables_that_join(town):
    flows, welfare = (pd.read_csv(RESULTS / f"{name}.csv") for name in ("flows", "welfare"))
    assert list(flows)[:7] == ["scenario", "state", "next_state", "link_id", "mean", "q5", "q95"]
    assert list(welfare)[:4] == ["scenario", "mean", "q5", "q95"]
    by_link = flows.groupby(["scenario", "link_id"])["mean"].sum()
    assert by_link["works", "'=r2"] == by_link["study", "r5"] == 0 < by_link["<b>", "r5"]
    arriving, leaving = (flows[flows[end] == "C"].groupby("scenario")["mean"].sum() for end in ("next_state", "state"))
    assert (arriving - leaving).to_numpy() == pytest.approx(100)
    busy = flows[flows["mean"] > 10].query("scenario == 'study'")
    assert (busy["count_q95"] - busy["count_q5"] > busy["q95"] - busy["q5"]).all()
    assert welfare["q95"][1] < welfare["mean"][0] == 0 < welfare["q5"][2]
    theta = bihrl.load_result(RESULTS / "posterior.nc")["posterior"]["theta"].data
    ratio = theta[..., 1] / theta[..., 0]
    assert pd.read_csv(RESULTS / "ratios.csv")["mean"].tolist() == pytest.approx(
        [1, ratio.mean()], abs=0.3 * ratio.std()
    )
    assert "Weights in units of km: toll" in town.stdout

    features = json.loads((RESULTS / "flows.geojson").read_text())["features"]
    assert [each["properties"]["mean"] for each in features] == pytest.approx(flows["mean"].tolist(), abs=1e-8)
    assert features[0]["geometry"]["coordinates"][0] == pytest.approx([3, 0])  # the meridian of UTM zone 31
    report = (RESULTS / "report.html").read_text(encoding="utf-8")
    assert "Flows" in report
    assert "<td><b>" not in report


def test_a_fit_knows_its_agent(town):
    fitted = bihrl.FittedAgent.load("study.toml")
    saved = fitted.idata["log_likelihood"]["trajectories"].data.reshape(-1, 200)
    scores = fitted.log_likelihood(fitted.trajectories[:7], draws=3)
    assert scores.data == pytest.approx(saved[scores["draw"], :7], abs=1e-6)
    assert fitted.log_likelihood(draws=3).data == pytest.approx(saved[scores["draw"]], abs=1e-6)

    start = [bihrl.Trajectory(["B"], goal="A")]  # a goal that the data lack
    found = fitted.predict(start, {}, draws=1, simulations=0).sel(scenario="study", statistic="mean")
    assert fitted.plan("A", draw=0).values[fitted.worlds[None].states.index("B")] == pytest.approx(found["welfare"])
    lengths = [trip.n_steps for trip in fitted.simulate(start * 4000, draw=0, seed=0)]
    assert np.mean(lengths) == pytest.approx(found["steps"].item(), abs=4 * np.std(lengths) / np.sqrt(4000))
    assert [trip.states[-1] for trip in fitted.simulate(seed=0)] == [trip.goal for trip in fitted.trajectories]
    assert fitted.plan("C").policy.sel(state="A").sum() == pytest.approx(1)

    fitted.predict(draws=1, simulations=0)
    edit("od.csv", "A,C,100", "A,C,200")
    assert fitted.predict("od.csv", draws=1, simulations=0).trips == 250

    edit("links.csv", "r4,D,C,2", "r4,D,C,3")
    with pytest.raises(ValueError, match=r"out of date: links\.csv has changed"):
        bihrl.FittedAgent.load(RESULTS / "posterior.nc")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("study.toml", '["=r2"]', '[["A", "C"]]', "scenarios.works: no link leads from 'A' to 'C'"),
        ("study.toml", '["=r2"]', '["A", "B"]', "scenarios.works: write [['A', 'B']] for the step"),
        ("study.toml", "more.csv", "less.csv", "scenarios.<b>: world: graph: there is no file"),
        ("od.csv", "B,D", "B,E", "od.csv, line 3: unknown state 'E'"),
    ],
)
def test_a_fault_is_named_before_any_fit(town, name, old, new, message):
    edit(name, old, new)
    assert message in run("predict study.toml --out new", status=1).stderr
    assert message in run("check study.toml --out new", status=1).stderr
    assert not Path("new").exists()


def test_design_needs_no_data_and_uses_a_fit_if_there_is_one(town):
    line = "design study.toml --choose 2 --draws 600 --json"
    after = json.loads(run(line).stdout)
    shutil.rmtree(RESULTS)
    Path("trips.csv").unlink()
    before = json.loads(run(line).stdout)
    assert (before["draws_from"], after["draws_from"]) == ("prior", "posterior")
    assert before["information"] > after["information"]
    assert len({(task["start"], task["goal"]) for task in before["tasks"]} & {("A", "C"), ("B", "D"), ("D", "A")}) == 2

    edit("study.toml", "[scenarios.works]", "[hypotheses.hasty]\npriors = { beta = 0.5 }\n[scenarios.works]")
    said = run("design study.toml --choose 1 --draws 100 --between study hasty").stdout
    assert "whether 'study' or 'hasty' is right" in said


def test_design_needs_no_data_for_kinds_of_people(town):
    Path("trips.csv").unlink()
    edit("study.toml", "sigma = 0.8 }", 'sigma = 0.8, per = "kind" }\nkinds = 2')
    assert json.loads(run("design study.toml --choose 1 --draws 20 --out new --json").stdout)["information"] > 0
