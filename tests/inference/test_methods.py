"""NUTS and Laplace's approximation against quadrature, and the choice among methods."""

import shutil
from functools import partial

import networkx as nx
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax
from typer.testing import CliRunner

import bihrl
from bihrl._cli import app
from bihrl._study import Study
from bihrl.analysis.report.summary import summarise
from bihrl.inference.fitting.methods import Lengths
from bihrl.inference.fitting.refits import Refitter
from bihrl.inference.goals import mode
from bihrl.inference.objective.optimiser import Mode
from bihrl.model.runtime.store import Disk, Store, keeping
from worlds import small_model, small_problem

pytestmark = [pytest.mark.filterwarnings("ignore:the fit.* did not converge")]  # these fits are short

QUIET = {"seed": 0, "progressbar": False}
SMOOTH = {"backup": "logsumexp"}


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def lattice():
    """Recursive logit in which a link is worth −1.5. Above about −1.15 there are no values."""
    town = bihrl.MDP.from_graph(nx.grid_2d_graph(4, 4), discount=1, reward=0, features=["step"])
    starts = [bihrl.Trajectory([(0, 0)], goal=(3, 3))] * 40
    tasks = bihrl.goal_tasks(town, starts, reward=0)
    trips = bihrl.simulate(tasks, (), starts, theta=[-1.5], beta=1, **SMOOTH, seed=0)
    with pm.Model(coords=bihrl.coords(tasks)) as model:
        theta = pm.Normal("theta", -2, 1, dims="feature")
        bihrl.HierarchicalPlanner("trips", tasks, theta=theta, beta=1, **SMOOTH, observed=trips)
    grid = np.linspace(-3, -1.2, 1000)
    scores = bihrl.log_likelihood(tasks, (), trips, theta=grid[:, None], beta=1, **SMOOTH).sum(axis=1)
    return model, town, trips, grid, scores


@pytest.mark.parametrize("method", ["metropolis", "nuts", "laplace"])
def test_every_method_gets_the_answer_where_some_rewards_have_no_values(lattice, method):
    model, _, _, grid, scores = lattice
    weights = softmax(scores + stats.norm.logpdf(grid, -2, 1))
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    idata = bihrl.fit(model, method=method, draws=500, **QUIET)
    diagnosis = bihrl.diagnose(idata)
    assert diagnosis.converged
    assert diagnosis.failures == 0
    assert diagnosis.without_values > 0 or method == "laplace"  # whose draws keep near the mode
    assert idata["posterior"].attrs["method"] == method
    assert idata["log_likelihood"]["trips"].shape == (4, 500, 40)
    assert_allclose(diagnosis.table[["mean", "sd"]].iloc[0], [mean, sd], atol=0.2 * sd)


def test_laplace_gives_the_mode_and_the_curvature_there_and_says_that_it_is_approximate(lattice, tmp_path):
    model, _, _, grid, scores = lattice
    heights = scores + stats.norm.logpdf(grid, -2, 1)
    top = heights.argmax()
    se = (-np.gradient(np.gradient(heights, grid), grid)[top]) ** -0.5
    bihrl.save_result(bihrl.fit(model, method="laplace", **QUIET), tmp_path / "fit.nc")
    idata = bihrl.load_result(tmp_path / "fit.nc")
    assert_allclose(idata["laplace"]["theta"].sel(estimate=["mode", "se"])[:, 0], [grid[top], se], atol=0.03 * se)
    assert "approximate" in str(bihrl.diagnose(idata))
    bihrl.write_report(idata, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "approximate" in page
    assert 'alt="Where the fit is wrong"' in page
    traffic = idata["world_0"]
    assert float(traffic["times_expected"].sum()) == pytest.approx(float(traffic["times_taken"].sum()), rel=0.15)


def test_the_mode_alone_is_never_taken_for_a_posterior(lattice, tmp_path):
    model, _, _, grid, scores = lattice
    bihrl.save_result(bihrl.fit(model, method="mode", **QUIET), tmp_path / "fit.nc")
    idata = bihrl.load_result(tmp_path / "fit.nc")
    diagnosis = bihrl.diagnose(idata)
    assert diagnosis.converged
    assert "no measure of uncertainty" in str(diagnosis)
    assert diagnosis.table["mean"].item() == pytest.approx(grid[(scores - (grid + 2) ** 2 / 2).argmax()], abs=0.003)
    assert diagnosis.table[["sd", "q5", "q95"]].isna().all(axis=None)
    assert "the mode alone" in summarise(idata)
    assert "95%" not in summarise(idata)
    bihrl.write_report(idata, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<h2>The mode</h2>" in page
    assert "Posterior of" not in page
    with pytest.raises(ValueError, match="compare needs draws"):
        bihrl.compare({"one": idata, "other": model})
    with pytest.raises(ValueError, match="recover needs draws"):
        bihrl.recover(model, method="mode")


@pytest.mark.parametrize("method", ["mode", "laplace"])
def test_a_refit_to_some_trajectories_finds_their_own_mode(lattice, method):
    model, town, trips, grid, _ = lattice
    refitter, rng = Refitter(model, "this", method), np.random.default_rng(0)
    some = refitter.likelihood(refitter.rows, np.arange(40) < 10)
    mode = refitter.fit(some, Lengths(20, None, 1), rng).approximation.mode
    tasks = bihrl.goal_tasks(town, trips, reward=0)
    scores = bihrl.log_likelihood(tasks, (), trips[:10], theta=grid[:, None], beta=1, **SMOOTH).sum(axis=1)
    assert mode.converged
    assert mode.position == pytest.approx([grid[(scores - (grid + 2) ** 2 / 2).argmax()]], abs=0.005)


def test_a_poor_approximation_fails_its_verdict():
    with pm.Model() as model:
        pm.StudentT("x", nu=1, shape=6)
    assert "poor" in bihrl.diagnose(bihrl.fit(model, method="laplace", **QUIET)).problems[0]


def test_fit_goals_starts_where_there_are_values(lattice):
    _, town, trips, grid, scores = lattice
    fit = bihrl.fit_goals(town, (), trips, goal_reward=0, **SMOOTH, tolerance=1e-8, seed=0, intervals=False)
    assert fit.converged
    assert fit.log_likelihood > scores.max() - 1
    assert fit.beta * fit.theta["step"] == pytest.approx(grid[scores.argmax()], abs=0.15)


def test_fit_goals_does_not_call_a_failed_line_search_converged(lattice, monkeypatch):
    monkeypatch.setattr(
        mode, "maximise", lambda objective, start, scale, **_: Mode(start, objective(start)[0], scale, False)
    )
    with pytest.warns(bihrl.ConvergenceWarning):
        assert not bihrl.fit_goals(lattice[1], (), lattice[2], goal_reward=0, **SMOOTH, seed=0).converged


def test_nuts_works_beside_the_moves_on_sets():
    problem = small_problem(n_trajectories=20)
    model = small_model(
        problem, beta=partial(pm.Gamma, mu=0.6, sigma=0.3), omega=partial(pm.Bernoulli, p=0.5), **SMOOTH
    )
    betas = np.linspace(0.02, 2.5, 100)
    sets = np.array(list(np.ndindex(2, 2, 2, 2)))
    scores = bihrl.log_likelihood(*problem, beta=betas[:, None], omega=sets, **SMOOTH).sum(axis=-1)
    weights = softmax(scores + stats.gamma.logpdf(betas, 4, scale=0.15)[:, None])
    idata = bihrl.fit(model, draws=600, chains=2, **QUIET)
    assert idata["posterior"].attrs["method"] == "nuts"
    table = bihrl.diagnose(idata).table
    wanted = [*weights.sum(axis=0) @ sets, weights.sum(axis=1) @ betas]
    found = table.loc[["omega", "beta"]]
    assert (abs(found["mean"] - wanted) < 0.01 + 4 * (found["sd"] / np.sqrt(found["ess"])).fillna(0)).all()


@pytest.mark.parametrize(
    ("priors", "method"),
    [
        ({}, "metropolis"),
        (SMOOTH, "metropolis"),
        ({"theta": pm.Normal}, "metropolis"),
        ({"theta": pm.Normal} | SMOOTH, "nuts"),
    ],
)
def test_the_method_follows_from_the_variables_and_the_backup(priors, method):
    model = small_model(small_problem(), **priors)
    assert bihrl.fit(model, draws=2, tune=2, chains=1, **QUIET)["posterior"].attrs["method"] == method
    assert bihrl.sample(2, tune=2, chains=1, model=model, **QUIET)["posterior"].attrs["method"] == "metropolis"


@pytest.mark.parametrize("method", ["nuts", "laplace"])
def test_the_draws_do_not_depend_on_the_cores(lattice, method):
    fits = [bihrl.fit(lattice[0], method=method, draws=20, tune=20, cores=cores, **QUIET) for cores in (1, 2)]
    assert_array_equal(*(fit["posterior"]["theta"] for fit in fits))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "nut"}, "did you mean 'nuts'"),
        ({"start": {"thet": [1]}}, "did you mean 'theta'"),
        ({"start": {"theta": [1, 2]}}, r"must have the shape \(1,\)"),
        ({"start": {"theta": {"stpe": 1}}}, "did you mean 'step'"),
        ({"start": {"theta": {"step": 0.5}}}, "the start has no likelihood"),
    ],
)
def test_bad_arguments_are_named(lattice, arguments, message):
    with pytest.raises(ValueError, match=message):
        bihrl.fit(lattice[0], **arguments, **QUIET)


@pytest.mark.parametrize("method", ["hmc", "laplace"])
def test_a_fit_that_is_stopped_after_finding_its_mode_goes_on_to_the_same_draws(method, tmp_path):
    with pm.Model() as model:
        pm.Normal("seen", pm.Normal("mean", shape=2), observed=[1.0, 2.0])

    def draws():
        with keeping(Store(Disk(tmp_path))):
            return bihrl.fit(model, method=method, draws=3, tune=2, chains=2, **QUIET)["posterior"]["mean"]

    unbroken = draws()
    [of_chains] = [path for path in tmp_path.iterdir() if path.is_dir()]
    shutil.rmtree(of_chains)
    assert_array_equal(draws(), unbroken)


def test_laplace_refuses_discrete_variables():
    with pytest.raises(ValueError, match="omega is discrete"):
        bihrl.fit(small_model(small_problem()), method="laplace")


def test_the_analyses_take_an_approximate_fit():
    model = small_model(small_problem(n_trajectories=20), omega=partial(pm.LogNormal, sigma=0.5), **SMOOTH)
    idata = bihrl.fit(model, method="laplace", **QUIET)
    assert_allclose(
        bihrl.segment(idata, model, draws=5)[["probability", "primitive"]].sum().to_dataarray().sum(),
        idata["observed_data"]["length"].sum() - 20,
    )
    swapped = bihrl.swap_priors(idata, model, {"far": {"omega": pm.LogNormal.dist(2, 0.1)}}, seed=0)["far"]
    assert (swapped.attrs["method"], swapped["posterior"].attrs["method"]) == ("refitted", "laplace")
    by_method = [
        bihrl.compare(
            {"fixed": small_model(small_problem(n_trajectories=20), omega=[0] * 4, **SMOOTH), "free": model},
            method=method,
            draws=200,
            chains=2,
            seed=0,
        )
        for method in ("laplace", "nuts")
    ]
    assert [table.attrs["is_approximate"] for table in by_method] == [1, 0]
    assert_allclose(*(table["elpd"].sel(model="free") for table in by_method), atol=0.3)
    assert bihrl.recover(model, method="laplace", count=2, draws=20, seed=0).attrs["is_approximate"]


class TestDeadEnd:
    @pytest.fixture
    def study(self, project, tmp_path, monkeypatch):
        monkeypatch.chdir(shutil.copytree(project / "tests" / "cases" / "dead-end", tmp_path / "case"))
        return tmp_path / "case" / "study.toml"

    @pytest.mark.parametrize("beyond", ["", "X,Y,1,0\nY,Z,1,0\nZ,Y,1,0\n"])
    def test_it_is_counted_and_never_entered(self, study, beyond):
        with study.with_name("roads.csv").open("a") as roads:
            roads.write(beyond)
        assert f"Dead ends {3 if beyond else 1} state" in run("check", study)
        model = Study(study).model
        assert model.compile_fn(model.observedlogp, mode="FAST_COMPILE")({"theta": [-1.0]}) == pytest.approx(
            -58.33, abs=0.005
        )
        table = bihrl.diagnose(bihrl.fit(model, method="laplace", draws=500, **QUIET)).table
        assert_allclose(table[["mean", "sd"]].iloc[0], [-0.99, 0.22], atol=0.02)

    def test_marking_it_terminal_is_warned_of(self, study):
        study.write_text(study.read_text().replace("discount", 'terminal = ["X"]\ndiscount'))
        with pytest.warns(UserWarning, match="trips can end in the terminal state 'X'"):
            _ = Study(study).model

    def test_the_command_names_its_method_and_reruns_by_it(self, study):
        study.write_text(study.read_text() + "draws = 50\ntune = 50\nstart = { theta = { hill = 2 } }\n")
        assert "by NUTS" in run("fit", study)
        assert "Draws: the same" in run("rerun", "study-results/posterior.nc")


def study_of(shared, tmp_path, text):
    if not shared.is_dir():
        pytest.skip(f"../shared/{shared.name} is absent")
    path = tmp_path / "study.toml"
    path.write_text(text.replace("FOLDER", shared.as_posix()) + '[planner]\nbackup = "logsumexp"\n')
    return Study(path)


BUSES = """\
trajectories = { files = "FOLDER/decisions.csv", columns = { trajectory = "Bus_ID" }, where = { PERIODS } }
world = { table = "FOLDER/world.csv", discount = 0.9999 }
priors = { theta = { dist = "Normal", mu = 0, sigma = 1000 }, beta = 1 }
sampler = { method = "laplace", start = { theta = [2, 10] } }
"""


@pytest.mark.parametrize(("first_month", "wanted"), [(0, [10.078, 2.294]), (1, [10.075, 2.293])])
def test_rusts_buses_give_the_published_estimates(project, tmp_path, first_month, wanted):
    text = BUSES.replace("PERIODS", f"period = {list(range(first_month, 117))}")
    estimates = study_of(project.parent / "shared" / "buses", tmp_path, text).fit(0)["laplace"]["theta"]
    assert_allclose(estimates[0], wanted, atol=0.002)
    assert_allclose(estimates[1], [1.348, 0.552], rtol=0.01)


@pytest.mark.slow
def test_the_towns_trips_give_the_maximum_likelihood_estimates(project, tmp_path):
    text = """\
trajectories = { files = "FOLDER/trips.csv", path_separator = " " }
priors = { theta = { dist = "Normal", mu = 0, sigma = 10 }, beta = 1 }
sampler = { method = "laplace" }
[world]
graph = "FOLDER/streets.graphml"
reward = 0
features = ["length", "highway=primary", "step"]
turns = ["left", "back"]
goal_reward = 0
discount = 1
"""
    idata = study_of(project.parent / "shared" / "streets", tmp_path, text).fit(0)
    mode, se = idata["laplace"]["theta"].to_numpy()
    assert (abs(mode - [-0.011886, 0.3396, -0.5837, -0.9206, -4.471]) < 0.03 * se).all()
    # From central second differences of an independent likelihood, `../shared/yardstick/streets.py`.
    assert_allclose(se, [0.00046918, 0.0057550, 0.043782, 0.019024, 0.15418], rtol=0.005)
    assert bihrl.diagnose(idata).converged
