"""Study files of users' own worlds, and the commands that come before a fit."""

import json
import re
import tomllib

import networkx as nx
import numpy as np
import pymc as pm
import pytest
from typer.testing import CliRunner

import bihrl
from bihrl._cli import app
from bihrl._study import OBSERVED, Study
from bihrl._study.simulation import simulate_study

MAZE = "..m\n.#.\n..G\n"
WALKS = "trajectory,state,action,block\na,x0y0,E,1\na,x1y0,E,1\na,x2y0,,1\nb,x0y0,S,2\nb,x0y1,S,2\nb,x0y2,,2\n"
STUDY = """\
[trajectories]
files = "walks.csv"
[world]
grid = "maze.txt"
discount = 0.9
[[options]]
go_to = "x2y0"
[[options]]
candidates = "frequent_sequences"
count = 2
length = 2
[priors]
theta = { m = -1 }
omega = { dist = "Bernoulli", p = 0.3 }
beta = 1
[simulation]
omega = ["go_x2y0"]
count = 5
"""


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def write(tmp_path, monkeypatch):
    def write(study=STUDY, **files):
        for name, text in ({"maze_txt": MAZE, "walks_csv": WALKS, "study_toml": study} | files).items():
            (tmp_path / name.replace("_", ".")).write_text(text, encoding="utf-8")
        return tmp_path / "study.toml"

    monkeypatch.chdir(tmp_path)
    return write


def scores_of(path, **point):
    model = Study(path).model
    return model.compile_fn(model.logp([model[OBSERVED]], sum=False)[0], mode="FAST_COMPILE")(point)


def test_check_says_what_it_read_and_draws_the_world(write):
    result = run("check", write())
    assert result.exit_code == 0
    for line in [
        "8 states (1 terminal), 4 actions",
        "1: m",
        "3: go_x2y0, E-E, S-S",
        "2 trajectories of 4 steps",
        "block",
    ]:
        assert line in result.stdout
    assert re.search(r"so about \d+ (second|minute)", result.stdout)
    assert write().with_name("study-results").joinpath("world.png").read_bytes().startswith(b"\x89PNG")


def test_a_world_too_tangled_to_draw_gets_bars_alone(write, tmp_path):
    nx.write_graphml(nx.complete_graph(40), tmp_path / "links.graphml")
    study = 'trajectories = "walks.csv"\nworld = { graph = "links.graphml", discount = 0.5, terminal = [0] }\n'
    study += (
        'options = [{ go_to = 1 }]\npriors = { omega = { dist = "Bernoulli", p = 0.5 }, beta = 1 }\nsampler.draws = 9'
    )
    assert "too large or too tangled" in run("check", write(study, walks_csv="trajectory,state\na,2\na,1\n")).stdout
    assert run("fit", "study.toml").exit_code == 0
    page = (tmp_path / "study-results" / "report.html").read_text(encoding="utf-8")
    assert re.findall(r'alt="(.*?)"', page) == ["Posterior of omega"]


def test_what_is_filtered_or_truncated_is_counted_and_gives_no_candidates(write, tmp_path):
    study = STUDY.replace('.csv"', '.csv"\nwhere = { block = 1 }\nafter_goal = "truncate"').replace(
        "0.9", "0.9\ngoal_reward = 1"
    )
    walks = "trajectory,state,action,block,goal\na,x0y0,E,1,x2y0\na,x1y0,E,1,x2y0\na,x2y0,W,1,x2y0\na,x1y0,,1,x2y0\n"
    path = write(study + "[sampler]\ndraws = 9", walks_csv=walks + "".join(f"{row},\n" for row in WALKS.split()[4:]))
    counted = "the filter removed 3 rows; truncating 1 trajectory at the goal removed 1 step"
    assert counted in run("check", path).stdout
    assert counted in run("fit", path).stdout
    assert counted in (tmp_path / "study-results" / "report.html").read_text(encoding="utf-8")
    idata = bihrl.load_result("study-results/posterior.nc")
    assert idata["posterior"]["option"].values.tolist() == ["go_x2y0", "E-E"]
    assert idata["observed_data"]["extra"].sel(column="block").item() == "1"
    assert list(json.loads(idata.attrs["input_sha256"])) == ["study.toml", "maze.txt", "walks.csv"]


def test_tasks_inherit_the_world_and_may_have_their_own_options_and_goal(write):
    tasks = '[tasks.icy]\nslip = 0.2\n[tasks.home]\ngoal = "x0y2"\ngoal_reward = 3\n[[options]]\ntasks = ["icy"]\ngo_to'
    walks = WALKS.replace("block", "task").replace(",1\n", ",icy\n").replace(",2\n", ",home\n")
    path = write(STUDY.replace("[[options]]\ngo_to", tasks), walks_csv=walks)
    base = {
        "icy": bihrl.MDP.from_grid(MAZE, discount=0.9, slip=0.2),
        "home": bihrl.MDP.from_grid(MAZE, discount=0.9, goal_reward=3),
    }
    mdps = base | {"home": base["home"].with_goal("x0y2", reward=3)}
    chunks = [bihrl.Option.sequence(name, name[::2]) for name in ("E-E", "S-S")]
    options = {"icy": [bihrl.Option.go_to("go", "x2y0"), *chunks], "home": chunks}
    wanted = bihrl.log_likelihood(mdps, options, bihrl.read_trajectories("walks.csv", mdps), theta=[-1], beta=1)
    assert scores_of(path, omega=np.ones(3, int)) == pytest.approx(wanted)
    assert run("check", path).stdout.count("Task ") == 2
    assert [own.task for own in simulate_study(Study(path), 0)] == ["icy"] * 5 + ["home"] * 5


@pytest.mark.parametrize(
    "world",
    [
        'graph = "edges.csv"\ndirected = true\nreward = "r"\naction = "a"\nterminal = [1]',
        'table = "table.csv"\nterminal = [1]',
        'arrays = "world.npz"',
    ],
)
def test_each_kind_of_file_gives_the_hand_solved_likelihood(write, world, tmp_path):
    np.savez(tmp_path / "world.npz", transitions=[[[0, 1]] * 2] * 2, reward=[[1, 0]] * 2, terminal=[False, True])
    path = write(
        f'trajectories = "walks.csv"\npriors.beta = {{ dist = "Normal", mu = 9 }}\n[world]\ndiscount = 1\n{world}',
        edges_csv="source,target,a,r\n0,1,0,1\n0,1,1,0\n",
        table_csv="state,action,next_state,reward\n0,0,1,1\n0,1,1,0\n",
        walks_csv="trajectory,state,action\na,0,0\na,1,\n",
    )
    assert scores_of(path, beta=2.0) == pytest.approx([-np.log1p(np.exp(-2))])


def test_a_grids_goal_pays_once_however_it_is_named(write):
    study = STUDY.replace("0.9", "0.9\ngoal_reward = 5")
    by_key = study.replace("0.9", '0.9\ngoal = "x2y2"')
    with_column = WALKS.replace("block", "goal").replace(",1\n", ",x2y2\n").replace(",2\n", ",x2y2\n")
    # Options keep clear of a drawn goal, but take no notice of one that is named.
    flat, skilled = np.zeros(3, int), np.ones(3, int)
    assert scores_of(write(by_key), omega=flat) == pytest.approx(scores_of(write(study), omega=flat))
    wanted = scores_of(write(by_key), omega=skilled)
    assert scores_of(write(study, walks_csv=with_column), omega=skilled) == pytest.approx(wanted)


def test_a_task_can_be_another_kind_of_world(write):
    study = STUDY.replace("0.9", '0.9\nslip = 0.1\n[tasks.maze]\n[tasks.cab]\nbuiltin = "taxi"')
    assert [(len(mdp.states), mdp.discount) for mdp in Study(write(study)).by_task.values()] == [(8, 0.9), (501, 0.9)]


def test_an_option_that_can_never_start_is_pointed_out(write):
    with pytest.warns(UserWarning, match="these options can start nowhere.*'go_x2y0'"):
        _ = Study(write(STUDY.replace('go_to = "x2y0"', 'go_to = "x2y0"\ninitiation = "x2y0"'))).model


@pytest.mark.parametrize(
    ("prior", "mean"),
    [
        ('dist = "Normal", mu = { m = -3, a = 2 }, sigma = 0.1', [2, -3]),
        ('dist = "MvNormal", mu = [1, -1], cov = [[0.02, 0.01], [0.01, 0.02]]', [1, -1]),
        ('dist = "ZeroSumNormal", sigma = 0.1', [0, 0]),
    ],
)
def test_priors_by_label_and_on_whole_vectors(write, prior, mean):
    model = Study(write(STUDY.replace("m = -1", prior), maze_txt=MAZE.replace("..G", "a.G"))).model
    assert pm.draw(model["theta"], 200, random_seed=0, mode="FAST_COMPILE").mean(0) == pytest.approx(mean, abs=0.05)


def test_a_prior_may_be_one_that_pymc_builds_from_another(write):
    model = Study(write(STUDY.replace("m = -1", 'dist = "ChiSquared", nu = 2'))).model
    assert pm.logp(model["theta"], [3.0]).eval(mode="FAST_COMPILE") == pytest.approx(np.log(0.5) - 1.5)


def test_simulate_writes_what_fit_reads_and_keeps_existing_data(write, tmp_path):
    path = write()
    assert "walks.csv exists" in run("simulate", path).stderr
    assert (tmp_path / "walks.csv").read_text() == WALKS
    (tmp_path / "walks.csv").unlink()
    assert (
        run("simulate", path, "--seed", 1).exit_code
        == run("simulate", path, "--seed", 1, "--out", "again.csv").exit_code
        == 0
    )
    assert (tmp_path / "walks.csv").read_text() == (tmp_path / "again.csv").read_text()
    assert [own.states[-1] for own in Study(path).trajectories] == ["x2y2"] * 5


def test_simulate_says_what_it_cut(write):
    path = write(STUDY + 'horizon = 1\nstarts = ["x0y0"]')
    assert "5 reached no terminal state" in run("simulate", path, "--out", "short.csv").stdout


def test_init_keeps_existing_files(write):
    assert "study.toml exists" in run("init", write().parent).stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("discount", "discont", "world: unknown key 'discont'; did you mean 'discount'?"),
        ("discount = 0.9", "", "world: the key 'discount' is missing"),
        ("0.9", "0.9\ndirected = true", "world: the key 'directed' does not apply to a world given by 'grid'"),
        ("0.9", '0.9\ngraph = "x"', "world: give exactly one of the keys"),
        ("0.9", '0.9\ngoal = "x0y0"', "world: there is a goal, so state what reaching it earns"),
        ("0.9", '0.9\nstate_features = { a = ["x7y0"] }', "world: state_features: unknown state 'x7y0'"),
        ("0.9", '0.9\ngoal_reward = 1\ngoal_symbols = "Z"', "goal_reward is set, but nothing is a goal"),
        ("p = 0.3", "p = { go_x2y0 = 0.3 }", "priors.omega: p has no value for the option 'E-E'"),
        ("maze.txt", "gone.txt", "world: grid: there is no file"),
        ("maze.txt", "walks.csv", "walks.csv: line 1, column 11"),
        ('grid = "maze.txt"', 'arrays = "maze.txt"', "is not a file of plain arrays"),
        ('grid = "maze.txt"', 'gymnasium = "os:Anything-v0"', "unknown toy-text environment 'os:Anything-v0'"),
        ('grid = "maze.txt"', 'gymnasium = "FrozenLake-v1"\nsettings.size = 3', "FrozenLake-v1 refused them"),
        ("walks.csv", "data/*.csv", "trajectories: there is no file"),
        ('files = "walks.csv"', "", "trajectories.files: this key is missing"),
        ('go_to = "x2y0"', 'goto = "x2y0"', "options[1]: unknown key 'goto'; did you mean 'go_to'?"),
        ('go_to = "x2y0"', 'go_to = "x1y1"', "options[1]: option 'go_x1y1': the grid has no open cell 'x1y1'"),
        ('go_to = "x2y0"', "go_to = 1.5", "options[1].go_to: must be a valid string, not 1.5"),
        ('go_to = "x2y0"', 'go_to = ["x2y0"]', "options[1]: an option that goes to a region needs the key 'name'"),
        ('go_to = "x2y0"', 'sequence = ["up"]', "options[1]: unknown action 'up'"),
        ('go_to = "x2y0"', 'go_to = "x2y0"\ntasks = ["a"]', "options: unknown task 'a'"),
        ('go_to = "x2y0"', 'go_to = "x2y0"\nname = "E-E"', "options[2]: there is already an option 'E-E'"),
        ("count = 2\n", "", "options[2]: frequent_sequences needs the key 'count'"),
        ("frequent_sequences", "bottlenecks", "options[2]: the key 'length' does not apply to bottlenecks"),
        ("{ m = -1 }", "{ m = -1, w = 1 }", "priors.theta: unknown feature 'w'"),
        ("theta = { m = -1 }", "", "priors.theta: this key is missing"),
        ("[trajectories]", '[trajectories]\ncolumns.goal = "state"', "has more than one goal"),
    ],
)
def test_bad_studies_get_one_line_that_names_the_key(write, old, new, message):
    result = run("check", write(STUDY.replace(old, new)))
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {as_toml(own)}" for key, own in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return repr(value) if isinstance(value, float) else json.dumps(value)


def tables_in(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [value] * isinstance(value, dict) + [table for child in children for table in tables_in(child)]


@pytest.mark.filterwarnings("ignore:these (features|options)")
@pytest.mark.slow
def test_any_damage_to_a_study_gives_a_model_or_a_clear_error(write):
    keys = """world tasks options priors files columns where path_separator graph table arrays builtin state_features
        goal goal_reward step_reward slip floor_symbols goals features terminal name sequence candidates cost ties
        initiation beta theta dist mu starts horizon seed planner sampler""".split()  # noqa: SIM905
    values = [
        0,
        -1,
        2,
        0.5,
        float("nan"),
        10**30,
        True,
        "",
        "x0y0",
        "E",
        "m",
        "maze.txt",
        "walks.csv",
        "Normal",
        "Subset",
    ]
    values += ["taxi", "every_state", "most_visited", [], [[]], [1], ["x0y0"], ["E", 2], {}, {"a": {}}, {"m": []}, [{}]]
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(500):
        content = tomllib.loads(STUDY)
        table = (tables := tables_in(content))[rng.integers(len(tables))]
        key = str(rng.choice(list(table) if rng.random() < 0.5 else keys))
        table[key] = values[rng.integers(len(values))]
        if rng.random() < 0.1:
            del table[key]
        text = "\n".join(f"{key} = {as_toml(value)}" for key, value in content.items())
        path = write(text[: rng.integers(len(text))] if rng.random() < 0.05 else text)
        for use in (lambda study: study.model, lambda study: simulate_study(study, 0)):
            try:
                outcomes.append(bool(use(Study(path))))
            except ValueError as error:
                assert re.search(r"study\.toml|walks\.csv|maze\.txt", str(error)), text  # noqa: PT017
                assert "\n" not in str(error), text  # noqa: PT017
                outcomes.append(False)
    assert 25 < sum(outcomes) < 500
