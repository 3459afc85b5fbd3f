"""Work on other executors gives what it gives on threads. The Dask cluster is a real one, on the loopback interface."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pymc as pm
import pytest
import xarray as xr
from typer.testing import CliRunner

import bihrl
from bihrl._cli import app
from bihrl.model.runtime.parallel import run_pieces
from processes import PATIENCE, Command, kill_all, save_often, saved, wait_for
from worlds import random_graph, small_model, small_problem

distributed = pytest.importorskip("distributed")
SHORT = {"draws": 30, "tune": 20, "chains": 2, "seed": 0}


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        yield client


def every_kind_of_work(executor):
    model, real = small_model(problem := small_problem()), small_model(problem, theta=pm.Normal)
    mdp, options, setting = random_graph(0, 2, n_nodes=150)
    trips = bihrl.plan_goals(mdp, options, goal_reward=5, **setting).simulate(
        [bihrl.Trajectory([node], goal=node + 1) for node in range(100)], horizon=10, seed=0
    )
    return [
        bihrl.fit_goals(mdp, options, trips, goal_reward=5, seed=0, executor=executor).table.to_xarray(),
        bihrl.sample(**SHORT, model=real, executor=executor, progressbar=False)["posterior"].to_dataset(),
        bihrl.exact(model, executor=executor).probability,
        bihrl.recover(model, count=3, **SHORT, executor=executor),
        bihrl.compare({"real": real, "fixed": model}, by="trajectory", folds=2, **SHORT, executor=executor),
        bihrl.plan_goals(mdp, options, goal_reward=5, **setting, executor=executor).values,
    ]


@pytest.mark.slow
def test_the_result_is_the_same_on_any_executor(client):
    wanted = every_kind_of_work(None)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        for executor in (process, client.get_executor()):
            for found, own in zip(every_kind_of_work(executor), wanted, strict=True):
                xr.testing.assert_equal(found, own)


@pytest.mark.slow
def test_a_population_with_kinds_has_the_same_draws_on_a_cluster(client):
    mdp, options, walks = small_problem()
    with pm.Model(coords=bihrl.coords(mdp, options) | {"subject": range(len(walks)), "kind": range(2)}):
        kind = pm.Categorical("subject_kind", pm.Dirichlet("share", [1, 1], dims="kind"), dims="subject")
        omega = pm.Bernoulli("omega", pm.Beta("rate", 1, 1, dims=("kind", "option"))[kind], dims=("subject", "option"))
        own = {"omega": omega, "beta": pm.LogNormal("beta", dims="subject"), "group": range(len(walks))}
        bihrl.HierarchicalPlanner("walks", mdp, options, **own, observed=walks)
        here, there = (bihrl.sample(**SHORT, executor=executor) for executor in (None, client.get_executor()))
    xr.testing.assert_equal(here["posterior"].to_dataset(), there["posterior"].to_dataset())


def test_a_command_takes_a_scheduler(client, project, tmp_path):
    study = project / "tests" / "formats" / "1" / "study.toml"
    with distributed.get_task_stream(client) as stream:
        for out, more in [("here", []), ("there", ["--scheduler", client.scheduler.address])]:
            arguments = ["fit", study, "--seed", 0, "--out", tmp_path / out, *more]
            assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    here, there = (bihrl.load_result(tmp_path / out / "posterior.nc")["posterior"] for out in ("here", "there"))
    xr.testing.assert_equal(here, there)
    assert sum("open_and_work" in task["key"] for task in stream.data) == here.sizes["chain"]


@pytest.mark.parametrize("calls", [1, 3])
def test_what_the_pieces_share_is_opened_once_in_each_worker(client, tmp_path, calls):
    def arrive():
        with (tmp_path / "arrivals").open("a") as file:
            print(os.getpid(), file=file)

    class World:
        def __reduce__(self):
            return arrive, ()

    world = World()
    settings = {"executor": client.get_executor(), "resident": world if calls > 1 else None}
    for call in range(calls):
        found = run_pieces(lambda shared, piece: shared[1] + piece, (world, call), range(40), **settings)
        assert found == list(range(call, 40 + call))
    arrivals = (tmp_path / "arrivals").read_text().split()
    assert len(arrivals) == len(set(arrivals)) <= 2


@pytest.fixture
def long_study(project, tmp_path, monkeypatch):
    """Work in a folder with a study; give a function that sets its number of draws."""
    monkeypatch.chdir(shutil.copytree(project / "tests" / "formats" / "1", tmp_path / "study"))
    text = Path("study.toml").read_text()
    yield lambda draws: Path("study.toml").write_text(text.replace("draws = 20", f"draws = {draws}"))
    kill_all()


def n_busy(client):
    return sum(client.run(lambda dask_worker: len(dask_worker.active_threads)).values())


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), pytest.param(signal.SIGKILL, -signal.SIGKILL, marks=pytest.mark.slow)]
)
def test_workers_stop_when_their_client_does(client, long_study, number, status):
    long_study(1_000_000)
    command = Command(f"fit study.toml --scheduler {client.scheduler.address}").until(saved)
    assert n_busy(client)
    assert command.send(number).status() == status
    wait_for(lambda: not n_busy(client), seconds=30)


@pytest.mark.slow
def test_what_workers_saved_is_taken_up_on_a_cluster_or_off_it(client, long_study):
    long_study(6000)
    client.run(save_often)
    for _ in range(2):
        before = saved()
        command = Command(f"fit study.toml --scheduler {client.scheduler.address}")
        command.until(lambda before=before: saved() - before)
        assert command.kill() == -signal.SIGKILL
    assert "Resuming" in CliRunner().invoke(app, "fit study.toml").stderr
    CliRunner().invoke(app, "fit study.toml --out unbroken")
    found, wanted = (bihrl.load_result(f"{out}/posterior.nc")["posterior"] for out in ("study-results", "unbroken"))
    xr.testing.assert_equal(found, wanted)


@pytest.mark.slow
def test_a_lost_scheduler_gets_one_line(long_study):
    long_study(1_000_000)
    scheduler_file = Path("scheduler.json").resolve()
    dask = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--host", "127.0.0.1", "--port", "0"]
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", scheduler_file]
    with subprocess.Popen([*dask, *quiet], stderr=subprocess.DEVNULL) as scheduler:
        try:
            with distributed.Client(scheduler_file=scheduler_file, set_as_default=False) as watcher:
                command = Command(f"fit study.toml --scheduler {watcher.scheduler.address}")
                command.until(lambda: watcher.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) > 1)
        finally:
            scheduler.kill()
    assert command.status() == 1
    assert command.stderr == "Error: the Dask scheduler was lost, or it cancelled the work\n"


@pytest.mark.slow
def test_a_worker_that_is_killed_in_the_middle_changes_nothing(client):
    settings = SHORT | {"count": 8, "draws": 100}
    wanted = bihrl.recover(model := small_model(small_problem(), theta=pm.Normal), **settings)
    pids = client.run(os.getpid)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(bihrl.recover, model, **settings, executor=client.get_executor())
        while not (busy := [worker for worker, tasks in client.processing().items() if len(tasks) > 1]):
            assert not running.done()
            time.sleep(0.01)
        os.kill(pids[busy[0]], signal.SIGKILL)
        xr.testing.assert_equal(running.result(), wanted)
    assert pids[busy[0]] not in client.run(os.getpid, on_error="ignore").values()


def test_so_does_the_death_of_every_worker_that_held_what_the_pieces_share(client):
    """The world stays on the workers between calls, and Dask's memory manager may leave only one copy of it."""

    class World:
        size = 10

    world = World()
    settings = {"executor": client.get_executor(), "resident": world}
    client.wait_for_workers(2, timeout=PATIENCE)
    pids = client.run(os.getpid)
    assert run_pieces(lambda world, piece: world.size + piece, world, range(4), **settings) == [10, 11, 12, 13]
    for pid in pids.values():
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not pids.keys() & client.nthreads().keys())
    assert run_pieces(lambda world, piece: world.size * piece, world, range(4), **settings) == [0, 10, 20, 30]
