import json
from pathlib import Path

import matplotlib
import pytest

import bihrl

matplotlib.use("agg")


@pytest.fixture(scope="session")
def project():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def reference(project):
    folder = project.parent / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the reference rides and values are not at ../shared/reference")
    return folder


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
