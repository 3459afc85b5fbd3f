"""Commands that are killed, interrupted, short of disk or run two at once. The processes and signals are real."""

import json
import ntpath
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path, PureWindowsPath

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bihrl
from bihrl.model.io.text_files import way_between
from bihrl.model.runtime.archive import from_bytes
from processes import Command, kill_all, run, saved

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="signals and limits are sent as on Linux")

STUDY = """\
trajectories = "walks.csv"
[world]
grid = "maze.txt"
goal_reward = 5
discount = 0.9
[[options]]
name = "to→θ"
go_to = "x3y0"
[[options]]
sequence = ["S", "S"]
[priors]
theta = { dist = "Normal", mu = 0, sigma = 1 }
omega = { dist = "Bernoulli", p = 0.5 }
beta = 1
[alternatives.rare]
omega = { dist = "Bernoulli", p = 0.4 }
[simulation]
theta = [-1]
omega = ["to→θ"]
count = 6
starts = ["x0y0"]
seed = 0
[sampler]
draws = 300
tune = 60
chains = 2
cores = 1
"""
FIT = "fit study.toml --seed 0"
OUT = Path("study-results")
FINISHED = {"posterior.nc", "report.html"}


def edit(old, new):
    Path("study.toml").write_text(STUDY.replace(old, new), encoding="utf-8")


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def assert_same_draws(folder):
    found, wanted = (bihrl.load_result(place / "posterior.nc") for place in (OUT, folder))
    for group in ("posterior", "sample_stats", "log_likelihood"):
        xr.testing.assert_equal(found[group], wanted[group])
    assert names_in(OUT) == FINISHED


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A folder with the study, and in `unbroken` its result."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("fitted"))
        Path("maze.txt").write_text("....\n.mm.\n...G\n")
        edit("", "")
        run("simulate study.toml")
        run(f"{FIT} --out unbroken")
        return Path.cwd()


@pytest.fixture(autouse=True)
def in_a_copy(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fitted, tmp_path, dirs_exist_ok=True))
    yield
    kill_all()


class TestStopping:
    @pytest.mark.slow
    def test_a_fit_that_is_killed_at_random_moments_of_its_chains_gives_the_same_draws(self):
        rng = np.random.default_rng(0)
        for _ in range(3):
            before = saved()
            command = Command(FIT).until(lambda before=before: saved() - before)
            time.sleep(rng.uniform(0, 0.1))
            assert command.kill() == -signal.SIGKILL
        assert "Resuming" in run(FIT).stderr
        assert_same_draws(Path("unbroken"))

    @pytest.mark.slow
    @pytest.mark.parametrize("seed", range(4))
    def test_so_does_one_that_is_killed_at_any_moment_from_its_start_to_its_report(self, seed):
        rng = np.random.default_rng(seed)
        began = time.monotonic()
        assert Command(f"{FIT} --out whole").status() == 0
        seconds = time.monotonic() - began
        for _ in range(4):
            command = Command(FIT)
            command.status(rng.uniform(0, seconds))
            assert command.kill() in (0, -signal.SIGKILL), command.stderr
            if (OUT / "report.html").exists():
                break
        else:
            run(FIT)
        for leftover in [*OUT.glob("unfinished-*"), *OUT.glob(".*")]:  # of a kill in the midst of tidying up
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        assert_same_draws(Path("unbroken"))

    def test_ctrl_c_stops_a_fit_which_then_goes_on_with_the_seed_that_it_drew(self):
        command = Command("fit study.toml").until(saved).send(signal.SIGINT)
        assert command.status() == 130
        assert command.stderr.startswith("Interrupted. The work so far is kept in study-results/unfinished-fit")
        assert not list(OUT.rglob(".draft*"))
        (seed,) = OUT.glob("*/seed-1.npz")
        drawn = from_bytes(seed.read_bytes())
        run("fit study.toml")
        run(f"fit study.toml --out again --seed {drawn}")
        assert_same_draws(Path("again"))

    @pytest.mark.slow
    def test_work_on_other_inputs_is_not_resumed(self):
        edit("beta = 1", "beta = 2")
        Command(FIT).until(saved).kill()
        edit("", "")
        assert "Resuming" not in run(FIT).stderr
        (other,) = OUT.glob("unfinished-*")
        shutil.rmtree(other)
        assert_same_draws(Path("unbroken"))

    @pytest.mark.slow
    @pytest.mark.parametrize("method", ["nuts", "laplace"])
    def test_other_methods_keep_each_finished_chain(self, method):
        real = STUDY.replace('omega = { dist = "Bernoulli", p = 0.5 }', "omega = [1, 0]")
        draws = {"nuts": 300, "laplace": 3000}[method]
        Path("study.toml").write_text(real.replace("draws = 300", f'draws = {draws}\nmethod = "{method}"'), "utf-8")
        assert Command(FIT).until(lambda: saved("0.npz")).kill() == -signal.SIGKILL
        assert "Resuming" in run(FIT).stderr
        run(f"{FIT} --out again")
        assert_same_draws(Path("again"))

    @pytest.mark.slow
    def test_a_killed_discovery_goes_on_to_the_same_skills(self):
        edit("count = 6", "count = 240")
        run("simulate study.toml --overwrite")
        line = "discover study.toml --seed 0 --starts 2 --json"
        assert Command(line).until(lambda: len(saved("*.npz")) >= 2).kill() == -signal.SIGKILL
        resumed = run(line)
        assert "Resuming" in resumed.stderr
        assert json.loads(resumed.stdout)["skills"]
        assert resumed.stdout == run(f"{line} --out again").stdout

    @pytest.mark.slow
    def test_a_killed_recovery_goes_on_to_the_same_figures(self):
        shutil.copytree("unbroken", OUT)
        line = "recover study.toml --count 6 --json"
        assert Command(line).until(lambda: saved("0.npz")).kill() == -signal.SIGKILL
        resumed = run(line)
        assert "Resuming" in resumed.stderr
        assert json.loads(resumed.stdout) == json.loads(run(line).stdout)

    @pytest.mark.slow
    def test_ctrl_c_stops_a_fit_to_500_goals_that_would_take_hours(self):
        graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(30, 30))
        nx.to_pandas_edgelist(graph).assign(length=1).to_csv("edges.csv", index=False)
        paths = [nx.shortest_path(graph, 899, goal) for goal in range(500)]
        pd.DataFrame({"path": paths, "goal": range(500)}).to_csv("walks.csv", index=False)
        Path("study.toml").write_text(
            'trajectories = "walks.csv"\n[world]\ngraph = "edges.csv"\ndirected = false\nfeatures = ["length"]\n'
            'goal_reward = 5\ndiscount = 0.99\n[priors]\ntheta = { dist = "Normal", mu = -1, sigma = 0.1 }\nbeta = 2\n'
            "[sampler]\ndraws = 20000\n"
        )
        command = Command(FIT).until(saved).send(signal.SIGINT)
        assert command.status(30) == 130


class TestAFullDisk:
    def test_it_is_found_before_sampling(self):
        command = Command(FIT).limit_files(20_000)
        assert command.status() == 1
        assert command.stderr.startswith("Error: study-results has no room for")
        assert not names_in(OUT)

    @pytest.mark.parametrize(("most_bytes", "unwritten"), [(2_000, ".npz"), (70_000, "posterior.nc")])
    def test_one_that_fills_later_gets_one_line_and_loses_no_draws(self, most_bytes, unwritten):
        command = Command(FIT).until(saved).limit_files(most_bytes)
        assert command.status() == 1
        (line,) = command.stderr.splitlines()
        assert f"{unwritten}: File too large. The work so far is kept" in line
        assert "Resuming" in run(FIT).stderr
        assert_same_draws(Path("unbroken"))

    @pytest.mark.slow
    def test_a_report_that_failed_is_all_that_is_made_again(self, monkeypatch):
        def fail(*_, **__):
            raise OSError(28, "No space left on device", "report.html")

        with monkeypatch.context() as patch:
            patch.setattr("bihrl._cli.outputs.write_report_with", fail)
            run(FIT, 1)
        monkeypatch.delattr("bihrl._study.study.fit")
        run(FIT)
        assert_same_draws(Path("unbroken"))


class TestBeforeSampling:
    @pytest.fixture(autouse=True)
    def with_no_sampler(self, monkeypatch):
        monkeypatch.delattr("bihrl._study.study.fit")

    def test_a_folder_in_the_results_place_is_found(self):
        (OUT / "posterior.nc").mkdir(parents=True)
        assert "posterior.nc is a folder" in run(f"{FIT} --overwrite", 1).stderr

    def test_so_is_a_place_that_cannot_be_written(self):
        assert "cannot write into the folder" in run(f"{FIT} --out maze.txt/out", 1).stderr

    def test_so_is_a_cell_that_a_result_cannot_hold(self):
        pd.read_csv("walks.csv").assign(note="aXb").to_csv("walks.csv", index=False)
        Path("walks.csv").write_bytes(Path("walks.csv").read_bytes().replace(b"aXb", b"a\0b"))
        assert r"cannot hold the text 'a\x00b'" in run(FIT, 1).stderr


@pytest.mark.slow
def test_a_file_whose_name_is_not_utf_8_does_not_cost_the_result():
    Path("walks.csv").rename(os.fsdecode(b"caf\xe9.csv"))
    Path("study.toml").write_text(STUDY.replace("walks.csv", "*.csv").replace("draws = 300", "draws = 10"), "utf-8")
    run(FIT)
    assert r"caf\udce9" in bihrl.load_result(OUT / "posterior.nc")["observed_data"]["extra"].values


class TestTwoAtOnce:
    def test_a_second_fit_is_refused_before_it_starts(self):
        first = Command(FIT).until(saved).send(signal.SIGSTOP)
        assert "another command is at work" in run("fit study.toml --seed 1 --overwrite", 1).stderr
        assert first.send(signal.SIGCONT).status() == 0
        assert_same_draws(Path("unbroken"))

    @pytest.mark.slow
    def test_two_analyses_are_both_kept(self):
        shutil.copytree("unbroken", OUT)
        first = Command("priors study.toml").until((OUT / ".lock").exists)
        time.sleep(0.05)  # the file is made a moment before it is locked
        first.send(signal.SIGSTOP)
        second = Command("segment study.toml")
        second.until(lambda: "Waiting for another command" in second.stderr)
        assert first.send(signal.SIGCONT).status() == second.status() == 0
        assert {"other_priors", "segments"} < set(bihrl.load_result(OUT / "posterior.nc").children)


class TestOnWindows:
    def test_a_console_without_greek_letters_shows_a_fit(self):
        edit("draws = 300\ntune = 60", "draws = 10\ntune = 0")
        command = Command(FIT, encoding="cp1252")
        assert command.status() == 0, command.stderr
        assert r"to\u2192\u03b8" in command.stdout
        assert "to→θ" in (OUT / "report.html").read_text(encoding="utf-8")

    def test_and_its_help(self):
        command = Command("fit --help", encoding="cp1252")
        assert command.status() == 0, command.stderr
        assert "--overwrite" in command.stdout

    @pytest.mark.parametrize("results", ["C:/work/study/out", "c:/elsewhere", "D:/out", "//server/share/out"])
    def test_a_result_on_any_drive_finds_its_study(self, results):
        way = way_between(PureWindowsPath(results), PureWindowsPath("C:/work/study"))
        assert ntpath.normpath(PureWindowsPath(results, way)).casefold() == r"c:\work\study"
        assert way.is_absolute() == (not results.casefold().startswith("c:"))


class TestSizes:
    @pytest.mark.parametrize("command", ["check", "fit"])
    @pytest.mark.parametrize(
        ("old", "new", "message"),
        [
            ("draws = 300", "draws = 1000000000", "2 × 1,000,000,000 draws would need about 3.4 TB of memory"),
            ("chains = 2", "chains = 100000000", "chains must be at most 100,000"),
        ],
    )
    def test_what_cannot_fit_is_refused(self, command, old, new, message):
        edit(old, new)
        assert message in run(f"{command} study.toml", 1).stderr

    @pytest.mark.slow
    def test_checks_estimate_of_memory_is_near_what_the_fit_takes(self):
        edit("draws = 300", "draws = 2000")
        pd.concat(
            pd.read_csv("walks.csv").assign(trajectory=lambda rows, copy=copy: rows["trajectory"] + 6 * copy)
            for copy in range(1000)
        ).to_csv("walks.csv", index=False)
        # A child's peak starts at its parent's size, so a small process stands between this one and the command.
        line = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
        measured = [sys.executable, "-c", line, sys.executable, "-m", "bihrl"]
        checked, fitted = (
            subprocess.run([*measured, name, "study.toml"], capture_output=True, text=True).stdout
            for name in ("check", "fit")
        )
        gigabytes = float(re.search(r"Memory +about ([\d.]+) GB", checked)[1])
        assert 0.7 < gigabytes / (int(fitted.split()[-1]) / 1e6) < 1.4

    @pytest.mark.slow
    def test_check_answers_for_2000_options(self):
        Path("maze.txt").write_text("m".rjust(45, ".") + "\n" + ("." * 45 + "\n") * 43 + "G".ljust(45, ".") + "\n")
        run("simulate study.toml --overwrite")
        edit('sequence = ["S", "S"]', 'candidates = "every_state"')
        lines = run("check study.toml").stdout.splitlines()
        assert any(line.startswith("Options   2,02") for line in lines)
        assert [line.split()[0] for line in lines[-2:]] == ["Memory", "Time"]


class TestWhoseFault:
    @pytest.fixture(autouse=True)
    def with_a_bug(self, monkeypatch):
        monkeypatch.setattr("bihrl._study.study.fit", lambda *_, **__: np.ones(2) + np.ones(3))

    def test_a_bug_is_not_put_down_to_the_user(self):
        (line,) = run(FIT, 70).stderr.splitlines()
        assert line.startswith("Error: a fault in bihrl itself (ValueError: operands")

    @pytest.mark.parametrize("line", [f"--debug {FIT}", f"{FIT} --debug"])
    def test_debug_shows_where(self, line):
        assert "Traceback" in run(line, 70).stderr
