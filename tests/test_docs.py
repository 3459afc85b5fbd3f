"""The manual's code runs, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bihrl
from bihrl._cli import app
from bihrl._study import file as _study_file

PROJECT = Path(__file__).parent.parent
DOCS = PROJECT / "docs"
PAGES = [PROJECT / "README.md", *sorted(DOCS.rglob("*.md"))]


def run_code_of(page):
    """Save the page's files, and run its `bihrl` commands and its Python, in order; return Python's names."""
    names, text = {"outputs": []}, page.read_text(encoding="utf-8")
    for language, file, block in re.findall(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if file:
            Path(file).parent.mkdir(exist_ok=True)
            Path(file).write_text(block, encoding="utf-8")
        elif language == "python":
            exec(compile(block, str(page), "exec"), names)
        elif language == "sh":
            for command in re.findall(r"^bihrl (.*)", block, re.MULTILINE):
                result = CliRunner().invoke(app, command, catch_exceptions=False)
                assert result.exit_code == 0, result.stderr
                names["outputs"].append(result.stdout)
    return names


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_tutorial_finds_what_it_says():
    page = DOCS / "tutorials/first-study.md"
    _, checked, fitted, flat, _ = run_code_of(page)["outputs"]
    assert Path("maze.txt").read_text() in page.read_text(encoding="utf-8")
    assert "80 trajectories" in checked
    assert "likeliest set {south_door, E-E-E}" in fitted
    assert "Converged" in fitted
    assert "Converged" in flat


@pytest.mark.slow
def test_the_experiment_goes_from_files_to_figures():
    truth = runpy.run_path(str(PROJECT / "examples/ring/make_study.py"))["make_study"](
        Path(), n_people=20, crossing=-0.5
    )
    page = DOCS / "tutorials/experiment.md"
    outputs = run_code_of(page)["outputs"]
    assert [output.count("Converged") for output in outputs[1:5:3]] == [1, 1]
    ranking = pd.read_csv("clusters-results/tables/comparison.csv", index_col="model")
    assert ranking["elpd"].idxmax() == "study"
    assert (ranking["elpd"]["study"] - ranking["elpd"][["clockwise", "anticlockwise"]]).between(8, 24).all()
    evidence = pd.read_csv("clusters-results/tables/subjects.csv")["log_bayes_factor"]
    assert evidence[truth["has_clusters"]].median() > 0 > evidence[~truth["has_clusters"]].median()
    delta = bihrl.load_result("people-results/posterior.nc")["posterior"]["time_delta"]
    assert abs(delta.mean() - np.log(1.25)) < 3 * delta.std() < delta.mean()
    written = {path.name for path in Path().glob("*/figures/*")}
    assert set(re.findall(r"`(\w+\.pdf)`", page.read_text(encoding="utf-8"))) <= written


@pytest.mark.parametrize("name", ["how-to/own-world", "how-to/own-data", "how-to/own-options", "reference/study-file"])
def test_a_pages_studies_and_code_run(name):
    assert "ms a draw" in run_code_of(DOCS / f"{name}.md")["outputs"][-1]


@pytest.mark.slow
def test_the_page_on_priors_reweights_one_and_refits_one():
    _, swapped, exact = run_code_of(DOCS / "how-to/priors.md")["outputs"]
    assert "sparse was reweighted" in swapped
    assert "real_rewards was refitted" in swapped
    assert "8 combinations" in exact


@pytest.mark.slow
def test_the_page_on_comparison_finds_the_options():
    names = run_code_of(DOCS / "how-to/comparison.md")
    assert "The choices show options" in names["outputs"][1]
    assert names["comparison"].attrs["chosen"] == "options"


@pytest.mark.slow
def test_the_page_on_subjects_finds_their_skill():
    names = run_code_of(DOCS / "how-to/subjects.md")
    assert set(bihrl.load_result("yard-results/posterior.nc")["posterior"]) == {"omega", "omega_p", "beta", "beta_mu"}
    gate, chunk = names["idata"]["posterior"]["rate"].mean(("chain", "draw"))
    assert gate > 0.5 > chunk


@pytest.mark.slow
def test_the_page_on_learning_and_times_finds_both():
    names = run_code_of(DOCS / "how-to/learning-and-times.md")
    posterior = bihrl.load_result("practice-results/posterior.nc")["posterior"]
    for name, truth in [("omega_on_number", 0.25), ("time_delta", np.log(1.3))]:
        assert 0 < truth - 3 * posterior[name].std() < posterior[name].mean() < truth + 3 * posterior[name].std()
    assert names["idata"]["posterior"]["mean_time"].mean(("chain", "draw")).values == pytest.approx([663, 510], rel=0.1)


@pytest.mark.slow
def test_the_page_on_discovery_finds_both_skills():
    names = run_code_of(DOCS / "how-to/discovery.md")
    assert set(pd.read_csv("yard-results/skills.csv")["skill"]) == {"go_x5y0", "S-S-E"}
    liking = names["idata"]["posterior"]["liking"]
    assert abs(liking.mean() - 1.5) < 3 * liking.std()


def test_the_page_on_minds_recovers_them():
    names = run_code_of(DOCS / "how-to/minds.md")
    from_study = bihrl.load_result("minds-results/posterior.nc")["posterior"]
    for drawn, truth in [
        (from_study["cues"], [-1, 0.5, 0.3]),
        (from_study["foresight"], 0.6),
        (names["idata"]["posterior"]["cues"], [0, 2]),
    ]:
        assert (abs(drawn.mean(("chain", "draw")) - truth) < 3 * drawn.std(("chain", "draw"))).all()


@pytest.mark.slow
def test_the_page_on_continuous_rewards_recovers_them():
    names = run_code_of(DOCS / "how-to/continuous-rewards.md")
    theta, table = names["idata"]["posterior"]["theta"], names["fit"].table
    assert (abs(theta.mean(("chain", "draw")) - [-1.5, 0.3]) < 3 * theta.std(("chain", "draw"))).all()
    assert list(table.query("inclusion > 0.5").index) == [("omega", "go_1_5")]


@pytest.mark.slow
def test_the_page_on_methods_gets_the_same_answer_twice():
    names = run_code_of(DOCS / "reference/methods.md")
    quick, full = (names[name]["posterior"]["theta"] for name in ("quick", "full"))
    assert (
        abs(quick.mean(("chain", "draw")) - full.mean(("chain", "draw"))) < 0.25 * full.std(("chain", "draw"))
    ).all()


@pytest.mark.slow
def test_the_page_on_route_choice_finds_the_route():
    names = run_code_of(DOCS / "tutorials/route-choice.md")
    first, second = bihrl.diagnose(bihrl.load_result("town-results/posterior.nc")), bihrl.diagnose(names["idata"])
    assert first.converged
    assert second.converged
    sd = first.table.loc["link_effects_sd", ""]
    assert abs(sd["mean"] - 0.3) < 3 * sd["sd"]
    weights = second.table.loc["omega", "mean"]
    assert list(weights.index[weights > 0.5]) == ["to_25"]
    assert second.table.loc["link_effects_sd", ""]["q95"] < 0.15
    cost = pd.read_csv("town-results/welfare.csv", index_col="scenario").loc["bridge"]
    assert cost["in_unit_q5"] < -12 < cost["in_unit_q95"] < 0


@pytest.mark.slow
def test_the_page_on_prediction_shows_habits_lagging():
    names = run_code_of(DOCS / "how-to/predict.md")
    flows = pd.read_csv("park-results/flows.csv").query("state == 'x2y1' and next_state == 'x3y1'")
    by_scenario = flows.set_index("scenario")["mean"]
    assert by_scenario["study"] > by_scenario["first_day"] > by_scenario["later"]
    assert "Under the posterior" in names["outputs"][-1]


def test_the_page_on_goals_follows_the_walker():
    x, y = run_code_of(DOCS / "how-to/goals.md")["posterior"][-1].to_series().idxmax()
    assert x >= 4
    assert y >= 3


def test_every_key_of_the_study_file_is_in_its_reference():
    text = (DOCS / "reference/study-file.md").read_text(encoding="utf-8")
    sections = [own for name, own in vars(_study_file).items() if re.fullmatch(r"[A-Z]\w+Section", name)]
    assert len(sections) == 11
    assert [key for own in sections for key in own.model_fields if not re.search(rf"`{key}\b", text)] == []


def test_the_readmes_example_finds_the_skills_that_it_simulated():
    idata = run_code_of(PROJECT / "README.md")["idata"]
    assert bihrl.diagnose(idata).converged
    assert {"go_x0y0", "go_x4y4"} <= set(bihrl.likeliest_sets(idata, "omega")["members"][0])


@pytest.mark.slow
def test_the_python_page_runs():
    assert run_code_of(DOCS / "how-to/python.md")["draw"].ndim == 2


def test_the_api_reference_is_what_the_docstrings_say():
    reference = DOCS / "reference"
    paths = [reference / "api.md", *reference.glob("api/*")]
    written = {path.relative_to(reference).as_posix(): path.read_text(encoding="utf-8") for path in paths}
    assert written == runpy.run_path(str(DOCS / "make_api.py"))["pages"](), "run `make api`"
    assert [name for name in bihrl.__all__ if f"[`{name}" not in written["api.md"]] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if heading:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert heading in anchors or anchors.count(heading.removesuffix("-1")) > 1  # GitHub numbers a repeat


def test_the_readme_lists_every_page():
    text = (PROJECT / "README.md").read_text(encoding="utf-8")
    pages = [page for page in DOCS.rglob("*.md") if page.parent.name != "api"]
    assert [page.name for page in pages if f"({page.relative_to(PROJECT).as_posix()})" not in text] == []
