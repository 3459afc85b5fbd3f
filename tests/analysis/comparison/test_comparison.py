"""Model comparison, against exact leave-one-out and against known agents."""

from functools import partial

import arviz as az
import networkx as nx
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bihrl
from bihrl.analysis.comparison import validation
from bihrl.inference.objective.importance import ImportanceWeights
from bihrl.model.distributions.observations import only_planner
from oracles import binary_vectors, subset_prior
from worlds import small_model, small_problem

pytestmark = [pytest.mark.filterwarnings("ignore:the fit.* did not converge")]  # these fits are short

SHORT = {"draws": 200, "tune": 100, "chains": 2, "seed": 0}


@pytest.mark.parametrize(("by", "units"), [("loo", 7), ("trajectory", 7), ("subject", 4)])
def test_each_way_equals_exact_cross_validation(by, units):
    mdp, options, data = small_problem()
    data = [bihrl.Trajectory(own.states, own.actions, subject=k // 2) for k, own in enumerate(data)]
    data.append(bihrl.Trajectory([0], subject=3))  # with no step, on which PSIS raises
    models = {"flat": small_model((mdp, options, data), omega=[0] * 4), "options": small_model((mdp, options, data))}
    found = bihrl.compare(models, by=by, folds=7, seed=0)
    scores = bihrl.log_likelihood(mdp, options, data, omega=binary_vectors(4), beta=0.6)
    scores = np.add.reduceat(scores, np.arange(0, 7, 1 if units == 7 else 2), axis=1)
    joint = subset_prior(4, 2, "set") * np.exp(scores.sum(1))
    wanted = np.log(joint.sum() / (joint @ np.exp(-scores)))
    assert_allclose(found["elpd_i"].sel(model="options"), wanted, atol=0.08)
    assert_allclose(found["elpd_i"].sel(model="flat"), scores[0])
    assert ("plain weights" in str(found["note"].sel(model="options").item())) == (by == "loo")


def test_a_model_that_would_gain_by_being_spared_the_folds_is_scored_on_them(monkeypatch):
    problem = small_problem(n_trajectories=12)
    models = {"by its mode": small_model(problem, theta=pm.Normal, omega=[0] * 4), "sampled": small_model(problem)}
    assert bihrl.compare(models, **SHORT).attrs["by"] == "loo"
    monkeypatch.setattr(validation, "_MOST_SPARED", 0.01)
    found = bihrl.compare(models, **SHORT)
    assert found.attrs["by"] == "trajectory"
    assert "as other models are" in found["note"].sel(model="sampled").item()


def test_a_variable_with_an_extras_name_is_refused():
    with small_model(small_problem()):
        pm.Normal("step_cues")
        with pytest.raises(ValueError, match="rename the model's own"):
            bihrl.rivals()


def test_loo_of_fits_equals_arviz():
    problem, normal = small_problem(n_trajectories=30), partial(pm.Normal, sigma=0.5)
    fits = {
        name: bihrl.sample(400, seed=0, progressbar=False, model=small_model(problem, theta=normal, omega=omega))
        for name, omega in {"flat": [0] * 4, "true": [1, 0, 1, 0]}.items()
    }
    found, wanted = bihrl.compare(fits), az.compare(fits, round_to="none")
    assert list(found["model"]) == list(wanted.index)
    for column in ("elpd", "se", "dse"):
        assert_allclose(found[column], wanted[column].astype(float), atol=0.05)
    with pytest.raises(ValueError, match="needs the models"):
        bihrl.compare(fits, by="trajectory")
    with pytest.raises(ValueError, match="same trajectories"):
        bihrl.compare(fits | {"other": small_model(small_problem(1, 30))})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "wanted"),
    [({"omega": [0, 0, 0], "perseveration": 2.0}, "flat + habits"), ({"omega": [0, 1, 0]}, "options")],
)
def test_it_tells_skills_from_habits(agent, wanted):
    mdp = bihrl.MDP.from_grid("......\n" * 5 + ".....G", discount=0.95, goal_symbols="G", goal_reward=10)
    options = [bihrl.Option.go_to(f"go_{cell}", cell) for cell in ("x0y5", "x5y1", "x2y2")]
    data = bihrl.simulate(mdp, options, ["x0y0", "x2y0", "x0y2"] * 20, beta=1, **agent, seed=0)
    model = small_model((mdp, options, data), omega=partial(pm.Bernoulli, p=0.5), beta=1)
    assert bihrl.compare(bihrl.rivals(model, full=True), seed=0).attrs["chosen"] == wanted
    if wanted == "options":
        found = bihrl.compare({"real": model} | bihrl.placebos(model, ["go_x5y1"], count=5, seed=0), **SHORT)
        assert found["model"][0] == "real"


def test_folds_by_the_mode_equal_those_by_a_search_of_a_grid():
    mdp, options, data = problem = small_problem(n_trajectories=8)
    models = {
        "free": small_model(problem, omega=[1] * 4, beta=pm.LogNormal),
        "fixed": small_model(problem, omega=[0] * 4),
    }
    found = bihrl.compare(models, folds=8, seed=0)
    log_beta = np.linspace(-4, 2, 1201)
    scores = bihrl.log_likelihood(mdp, options, data, beta=np.exp(log_beta))
    best = (scores.sum(axis=1, keepdims=True) - scores - log_beta[:, None] ** 2 / 2).argmax(axis=0)
    assert_allclose(found["elpd_i"].sel(model="free"), scores[best, range(8)], atol=0.1)


def test_unreliable_psis_gives_way_to_folds_and_a_fit_that_cannot_be_refitted_is_undecided():
    problem = small_problem(n_trajectories=6)
    models = {"flat": small_model(problem, omega=[0] * 4), "options": small_model(problem)}
    fits = {"flat": models["flat"], "options": bihrl.sample(model=models["options"], seed=0, progressbar=False)}
    scores = fits["options"]["log_likelihood"]["rides"]
    scores[..., 0] -= 3 * np.random.default_rng(0).exponential(size=scores.shape[:2])  # weights whose Pareto k is 3
    found = bihrl.compare(fits, seed=0)
    assert found.attrs["chosen"] == "undecided"
    assert "for 'options', 1 unreliable (Pareto k over 0.7" in found.attrs["summary"]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ImportanceWeights, "is_reliable", False)
        found = bihrl.compare(models, folds=6, seed=0)
    assert found.attrs["by"] == "trajectory"
    assert found["note"].sel(model="options") == "by folds, as PSIS was unreliable for 6"
    assert_allclose(found["elpd"], bihrl.compare(models, seed=0)["elpd"], atol=0.2)


def test_placebos_are_of_the_same_size_and_kind(taxi, skills):
    options = [*skills, bihrl.Option.sequence("north", "NNN")]
    model = small_model((taxi, options, [bihrl.Trajectory(["x0y0_R_B"])]))
    targets = set()
    for placebo in bihrl.placebos(model, ["go_x0y0", "north"], count=6, seed=0).values():
        go_to, chunk = (option.kind.behaviour_in(taxi) for option in only_planner(placebo, "").problem.options[0])
        assert len(chunk.next_phase) == 3
        (cell,) = {state[:4] for state in np.array(taxi.states)[go_to.target]}
        assert go_to.target.sum() == 20
        targets.add(cell)
    assert len(targets) > 2
    assert "x0y0" not in targets
    with pytest.raises(ValueError, match="only a go-to option, a sequence or"):
        bihrl.placebos(small_model(small_problem()), ["o0"])


def test_a_placebo_on_a_graph_is_another_path_with_the_same_weight():
    mdp = bihrl.MDP.from_graph(nx.cycle_graph(30), discount=0.9)
    model = small_model((mdp, [bihrl.Option.sequence("run", [1, 2, 3])], [bihrl.Trajectory([0, 1])]), theta=[])
    for placebo in bihrl.placebos(model, {"run": 5}, count=8, seed=0).values():
        seen = only_planner(placebo, "")
        nodes = seen.problem.options[0][0].kind.actions
        assert nx.is_path(nx.cycle_graph(30), nodes)
        assert nodes != (1, 2, 3)
        assert seen.arguments()["omega"].eval().tolist() == [5]
