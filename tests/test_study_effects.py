"""Link and turn effects in a study file, and defaults for priors by label."""

import networkx as nx
import pytest
from typer.testing import CliRunner

import bihrl
from bihrl._cli import app
from bihrl._study import Study

STUDY = """
trajectories = "trips.csv"
world = { graph = "town.graphml", reward = -2, features = ["hill", "step"], goal_reward = 0, discount = 1 }
planner = { backup = "logsumexp" }
simulation = { theta = { hill = -0.5 }, link_effects = 0.5, goals = ["0", "2", "6", "8"], count = 600, seed = 0 }
sampler = { chains = 2, draws = 150, tune = 30, cores = 1 }
[priors]
beta = 1
theta = { dist = "Normal", mu = 0, sigma = { default = 1, step = 0.1 } }
link_effects = { dist = "HalfNormal", sigma = 1 }
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    town = nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 3)).to_directed()
    nx.set_edge_attributes(town, {link: sum(link) % 3 for link in town.edges}, "hill")
    nx.write_graphml(town, folder / "town.graphml")
    (folder / "study.toml").write_text(STUDY)
    assert CliRunner().invoke(app, ["simulate", str(folder / "study.toml")]).exit_code == 0
    return folder / "study.toml"


def test_a_fit_finds_the_sd_and_judges_single_effects_by_their_own_thresholds(path):
    idata = Study(path).fit(0)
    assert idata["posterior"].attrs["method"] == "hmc"
    table = bihrl.diagnose(idata).table
    sd = table.loc["link_effects_sd", ""]
    assert 0.15 < sd["q5"] < 0.5 < sd["q95"] < 1
    assert sd["status"] == "not converged"  # with 300 draws in all
    effects = table.loc["link_effects"]
    assert len(effects) == 24
    assert ((effects["status"] == "converged") == ((effects["r_hat"] <= 1.05) & (effects["ess"] >= 100))).all()
    assert idata["prior"]["theta"].std(("chain", "draw")).values == pytest.approx([1, 0.1], rel=0.1)


def test_an_sd_of_zero_switches_effects_off(path):
    text = STUDY.replace('link_effects = { dist = "HalfNormal", sigma = 1 }', "link_effects = 0\nturn_effects = 0.2")
    assert [rv.name for rv in Study(path, text).model.free_RVs] == ["theta", "turn_effects"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"HalfNormal"', '"Normal"', "cannot allow less than 0"),
        ('"HalfNormal"', '"HalfNormal", per = "goal"', "priors.link_effects: all trajectories share"),
        ("default = 1, ", "", "no value for the feature 'hill'; give it one, or a default"),
    ],
)
def test_a_bad_prior_is_named(path, old, new, message):
    with pytest.raises(ValueError, match=message):
        _ = Study(path, STUDY.replace(old, new)).model
