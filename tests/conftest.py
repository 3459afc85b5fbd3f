import gc
import json
import os
import shutil
from pathlib import Path

import matplotlib
import pytest

import bihrl
from bihrl.model.solvers.batches import Batcher
from bihrl.model.solvers.fixed_point import FixedPointSolver

matplotlib.use("agg")
gc.set_threshold(100_000)  # as the command line does
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    # The workers fill the processors, so threads within each would only contend for the GIL.
    processors = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [processors[int(worker.removeprefix("gw")) % len(processors)]])


@pytest.fixture(scope="session")
def project():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def reference(project):
    return project / "tests" / "reference"


@pytest.fixture(scope="session")
def expected(reference):
    return json.loads((reference / "taxi.json").read_text())


@pytest.fixture(scope="session")
def taxi():
    return bihrl.taxi.mdp()


@pytest.fixture(scope="session")
def skills(taxi):
    return bihrl.taxi.options(taxi)


@pytest.fixture(scope="session")
def reference_rides(reference, taxi):
    return bihrl.read_trajectories(reference / "rides.csv", taxi)


@pytest.fixture(params=["state lanes", "job lanes"])
def back_end(request, monkeypatch):
    """Overrule the planner's guess at which is quicker. Job lanes still leave the worlds that they cannot take."""
    monkeypatch.setattr(Batcher, "pays", lambda *_: request.param == "job lanes")
    return request.param


@pytest.fixture
def outcomes(monkeypatch):
    """How the jobs of each call to the planner ended, and on which back end."""
    seen = []
    solve = FixedPointSolver.solve

    def recording(planner, jobs):
        solution = solve(planner, jobs)
        seen.append(solution.outcome)
        return solution

    monkeypatch.setattr(FixedPointSolver, "solve", recording)
    return seen


@pytest.fixture
def in_a_copy(fitted, tmp_path, monkeypatch):
    """Work in a copy of the folder that a module's own fixture `fitted` gives."""
    monkeypatch.chdir(shutil.copytree(fitted, tmp_path, dirs_exist_ok=True))
