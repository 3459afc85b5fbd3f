"""Every command works from the study as it was read, and under all of its settings."""

import hashlib
import json
import threading
from pathlib import Path

import numpy as np
import pytest

import bihrl
from bihrl._cli import progress
from bihrl._study import Study
from bihrl.inference.fitting.methods import Fitter
from bihrl.model.runtime import parallel
from processes import run

pytestmark = pytest.mark.usefixtures("in_a_copy")

STUDY = """\
trajectories = "walks.csv"
world = { grid = "maze.txt", goal_reward = 5, discount = 0.9 }
options = [{ go_to = "x3y0" }]
priors = { omega = { dist = "Bernoulli", p = 0.5 }, beta = { dist = "Gamma", mu = 1, sigma = 0.3 } }
simulation = { omega = 1, beta = 1, count = 10, subjects = 2, starts = ["x0y0"], seed = 0 }
sampler = { draws = 5, tune = 0, chains = 2, cores = 1, seed = 0, start = { beta = 0.9 } }
"""
MAZE = "....\n....\n...G\n"
RESULT = Path("study-results/posterior.nc")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("fitted"))
        Path("maze.txt").write_text(MAZE)
        Path("study.toml").write_text(STUDY)
        run("simulate study.toml")
        run("fit study.toml")
        return Path.cwd()


@pytest.fixture
def first_fit(monkeypatch):
    """Stop a command as it begins to fit, and give that fit's method and start."""

    def stop(_, model, method, start=None):
        seen.update(method=method, start=start)
        raise KeyboardInterrupt

    seen = {}
    monkeypatch.setattr(Fitter, "__init__", stop)
    return seen


def test_a_fit_records_the_bytes_that_it_read_before_it_waited(monkeypatch):
    def correct_meanwhile(*given, real=progress.locked, **settings):
        Path("maze.txt").write_text(MAZE + "####\n")
        Path("study.toml").write_text(STUDY + "# a note\n")
        return real(*given, **settings)

    read = {name: hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ("study.toml", "maze.txt")}
    RESULT.unlink()
    RESULT.with_name("report.html").unlink()
    monkeypatch.setattr(progress, "locked", correct_meanwhile)
    run("segment study.toml")
    assert read.items() < json.loads(bihrl.load_result(RESULT).attrs["input_sha256"]).items()
    assert "out of date: maze.txt has changed" in run("segment study.toml", 1).stderr


def test_a_file_that_changes_as_it_is_read_is_refused(monkeypatch):
    def read_and_edit(*given, **settings):
        found = bihrl.read_trajectories(*given, **settings)
        Path("walks.csv").write_text("trajectory,state\n")
        return found

    monkeypatch.setattr("bihrl._study.study.read_trajectories", read_and_edit)
    assert "walks.csv changed while the study was being read" in run("check study.toml", 1).stderr


@pytest.mark.parametrize(
    "command",
    ["compare {}", "subjects {}", "recover {}", "recover {} --models", "discover {}", "exact {}", f"rerun {RESULT}"],
)
def test_every_command_keeps_to_the_studys_cores(command, monkeypatch):
    def note_threads(*_):
        allowed.append(parallel.n_cores())
        raise KeyboardInterrupt

    allowed = []
    if command.startswith("exact"):
        Path("study.toml").write_text(STUDY.replace('{ dist = "Gamma", mu = 1, sigma = 0.3 }', "1"))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(parallel._Run, "__init__", note_threads)
    monkeypatch.setattr(Fitter, "__init__", note_threads)  # which spares the compiling
    run(command.format("study.toml"), 130)
    assert allowed == [1]


@pytest.mark.parametrize("cores", [1, 3])
def test_pieces_run_on_that_many_threads(cores):
    def meet(barrier, _):
        barrier.wait(timeout=60)
        return threading.get_ident()

    with parallel.using_cores(cores):
        assert len(set(parallel.run_pieces(meet, threading.Barrier(cores), range(6), progress="Meeting"))) == cores


@pytest.mark.parametrize("command", ["compare", "subjects", "recover", "recover --models"])
def test_every_command_fits_by_the_studys_method_from_its_start(command, first_fit, monkeypatch):
    monkeypatch.setattr("bihrl.analysis.comparison.subjects._best_mind", lambda *_: "extras")  # which takes modes
    Path("study.toml").write_text(STUDY.replace("cores = 1", 'method = "nuts"'))
    run(f"{command} study.toml", 130)
    assert first_fit == {"method": "nuts", "start": {"beta": 0.9}}


@pytest.mark.parametrize(("lower", "start"), [(0.89, {"beta": 0.9}), (5, {})])
def test_a_refit_under_another_prior_begins_at_the_start_if_that_allows_it(lower, start, first_fit):
    other = f'alternatives.other = {{ omega = 1, beta = {{ dist = "Uniform", lower = {lower}, upper = 9 }} }}'
    Path("study.toml").write_text(STUDY + other)
    run("priors study.toml", 130)
    assert first_fit["start"] == start


def test_subjects_refuses_a_method_that_cannot_fit_it():
    Path("study.toml").write_text(STUDY.replace("cores = 1", 'method = "laplace"'))
    assert 'use the method "hmc" or "metropolis"' in run("subjects study.toml", 1).stderr


def test_the_hypotheses_are_among_the_models_that_are_recovered():
    Path("study.toml").write_text(STUDY.replace("options = [{", "hypotheses.myopic.world.discount = 0.5\noptions = [{"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bihrl._study.comparison.standard_rivals", lambda *_, **__: ({}, []))  # they are slow to compile
        found = json.loads(run("recover study.toml --models --count 2 --json").stdout)["confusion"]
    assert found["truth"] == ["study", "myopic"]
    assert np.sum(found["count"], axis=1).tolist() == [2, 2]


def test_an_edited_hypothesis_is_recorded_anew_and_the_fit_keeps_its_own_text():
    Path("other.txt").write_text(MAZE + "####\n")
    for hypothesis in ("world.discount = 0.5", 'world.grid = "other.txt"'):
        text = STUDY.replace("beta = 0.9", "beta = 1.1") + f"hypotheses.rival.{hypothesis}\n"
        Path("study.toml").write_text(text)
        run("compare study.toml --no-field")
    idata = bihrl.load_result(RESULT)
    assert (idata.attrs["study"], idata["posterior"].attrs["study"]) == (text, STUDY)
    assert "study" not in idata["comparison"].attrs
    assert json.loads(idata.attrs["input_sha256"]) == Study(Path("study.toml")).hashes()
    assert "other.txt" in json.loads(idata["comparison"].attrs["input_sha256"])
    page = RESULT.with_name("report.html").read_text(encoding="utf-8")
    assert "other.txt" in page
    assert "The study as it was for: posterior" in page
    assert "Draws: the same" in run(f"rerun {RESULT}").stdout


@pytest.mark.parametrize("where", ["study.build_world", "study.build_options", "hypotheses.have_same_data"])
def test_a_bug_that_is_met_while_the_study_is_read_is_bihrls_fault(where, monkeypatch):
    Path("study.toml").write_text(STUDY + "hypotheses.none.options = []")
    monkeypatch.setattr(f"bihrl._study.{where}", lambda *_, **__: np.ones(2) + np.ones(3))
    assert "a fault in bihrl itself (ValueError: operands" in run("check study.toml", 70).stderr


def test_a_fixed_slope_is_not_dropped_from_a_simulation():
    Path("study.toml").write_text(STUDY + "slopes.beta.number = 0.5")
    assert "slopes.beta.number is fixed" in run("simulate study.toml --out more.csv", 1).stderr
