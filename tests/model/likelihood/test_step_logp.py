"""Further observations of each step, such as its time."""

import numpy as np
import pymc as pm
import pytest
from gradients import slopes_and_differences
from numpy.testing import assert_allclose
from scipy import stats

import bihrl
import oracles
from bihrl.inference.objective.density import CompiledModel, Density, likelihoods_of
from bihrl.model.distributions.observations import only_planner
from worlds import BACKUPS, as_options, random_case

HABITS = {"perseveration": 0.7, "lapse": 0.1, "backtracking": -1.0}


def case(seed, horizon=5):
    world, skills, setting = random_case(seed)
    mdp, options = world.mdp(), as_options(skills)
    walks = bihrl.simulate(mdp, options, [0, 1, 0, 1], **setting, horizon=horizon, seed=seed)
    walks += [*walks[:2], bihrl.Trajectory([0], [])]  # the same steps, with other times; and none
    step_logp = np.random.default_rng(seed).normal(size=(2, sum(len(walk.actions) for walk in walks)))
    return world, skills, setting, mdp, options, walks, step_logp


def weighed_segmentations(world, skills, policy, walk, logp):
    """Each segmentation's first steps, with its probability times the density of every step."""
    for segments, probability in oracles.segmentations(world, skills, policy, walk.states, walk.actions).items():
        is_decision = np.isin(np.arange(len(walk.actions)), [start for start, _, _ in segments])
        yield is_decision, probability * np.exp(np.where(is_decision, *logp).sum())


@pytest.mark.parametrize("habits", [{}, HABITS])
@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("seed", range(3))
def test_the_likelihood_and_the_decisions_equal_brute_force(seed, backup, habits):
    world, skills, setting, mdp, options, walks, step_logp = case(seed)
    policy = oracles.solve(world, skills, **setting, backup=backup)[2]
    wanted, deciding = [], []
    by_walk = np.split(step_logp, np.cumsum([len(walk.actions) for walk in walks])[:-1], axis=1)
    for walk, logp in zip(walks, by_walk, strict=True):
        bent = oracles.bent_policies(world, policy, walk.states, walk.actions, **habits)
        is_decision, weights = zip(*weighed_segmentations(world, skills, bent, walk, logp), strict=True)
        wanted.append(np.log(sum(weights)))
        deciding += np.average(is_decision, axis=0, weights=weights).tolist()
    arguments = setting | habits | {"backup": backup, "step_logp": step_logp}
    assert_allclose(bihrl.log_likelihood(mdp, options, walks, **arguments), wanted, atol=1e-6)

    with pm.Model() as model:
        bihrl.HierarchicalPlanner("walks", mdp, options, **arguments, observed=walks)
    observation = only_planner(model, "")
    inputs = CompiledModel(model, {"mode": "FAST_COMPILE"})({})[1].copied()
    assert_allclose(
        observation.scorer().attribute(*inputs).deciding[observation.encoded.decisions], deciding, atol=1e-6
    )


def test_one_density_for_both_cases_just_adds_up_even_over_many_windows():
    _, _, setting, mdp, options, walks, step_logp = case(1, horizon=400)
    assert max(len(walk.actions) for walk in walks) > 300
    found = bihrl.log_likelihood(mdp, options, walks, **setting, step_logp=step_logp[[0, 0]])
    assert found.sum() == pytest.approx(bihrl.log_likelihood(mdp, options, walks, **setting).sum() + step_logp[0].sum())


def test_a_density_of_zero_rules_a_case_out():
    line = bihrl.MDP.from_grid("...G", discount=0.9)
    options = [bihrl.Option.sequence("run", "EEE")]
    walk = [bihrl.Trajectory(["x0y0", "x1y0", "x2y0", "x3y0"], "EEE")]
    only_inside = np.array([[0, -np.inf, -np.inf], [0, 0, 0]])
    starting = bihrl.plan(line, options, beta=1).policy.sel(state="x0y0", choice="run").item()
    assert bihrl.log_likelihood(line, options, walk, beta=1, step_logp=only_inside) == pytest.approx(np.log(starting))
    assert bihrl.log_likelihood(line, (), walk, beta=1, step_logp=only_inside) == -np.inf


@pytest.mark.filterwarnings("ignore:beta and a real-valued theta")
@pytest.mark.parametrize(("seed", "mode"), [(0, "FAST_COMPILE"), (1, "FAST_COMPILE"), (2, None)])
def test_the_gradient_matches_differences(seed, mode):
    _, _, setting, mdp, options, walks, step_logp = case(seed)
    point = setting | {"omega": setting["omega"] + 0.2, "lapse": 0.1, "step_logp": step_logp}
    walks = [bihrl.Trajectory(walk.states) for walk in walks] if seed else walks
    found, wanted = slopes_and_differences(mdp, options, walks, point, mode, backup="logsumexp")
    assert found == pytest.approx(wanted, rel=1e-5, abs=1e-5)


def test_a_chains_density_equals_the_graphs_whatever_it_remembers():
    _, _, setting, mdp, options, walks, step_logp = case(0)
    group = np.arange(len(walks)) % 3
    owner = np.repeat(group, [len(walk.actions) for walk in walks])
    with pm.Model() as model:
        densities = step_logp * pm.Normal("pace", shape=3)[owner] + pm.Normal("shift")
        arguments = setting | {"beta": pm.LogNormal("beta"), "backtracking": pm.Normal("backtracking", shape=3)}
        bihrl.HierarchicalPlanner("walks", mdp, options, **arguments, group=group, step_logp=densities, observed=walks)
    graph, logp = CompiledModel(model, {"mode": "FAST_COMPILE"}), model.compile_logp(mode="FAST_COMPILE")
    density = Density(graph, likelihoods_of(model))
    point, rng = graph.own_copy(model.initial_point()), np.random.default_rng(0)
    for _ in range(100):
        values = point[rng.choice(list(point))].reshape(-1)
        values[rng.integers(len(values))] = rng.choice([-0.5, 0, 0.5])
        assert density(point) == pytest.approx(logp(point), abs=1e-6)


@pytest.mark.parametrize(
    ("given", "message"),
    [(np.zeros((2, 3)), r"have 2 steps, so step_logp must be \(2, 2\)"), ([[0, np.nan], [0, 0]], "nan at step 1")],
)
def test_densities_that_do_not_fit_are_refused(given, message):
    line = bihrl.MDP.from_grid("..G", discount=0.9)
    walk = [bihrl.Trajectory(["x0y0", "x1y0", "x2y0"])]
    with pytest.raises(ValueError, match=message):
        bihrl.log_likelihood(line, (), walk, beta=1, step_logp=given)
    with pm.Model(), pytest.raises(ValueError, match=message):
        bihrl.HierarchicalPlanner("walk", line, beta=1, step_logp=given, observed=walk)


def test_lognormal_times_equal_scipys():
    walks = [
        bihrl.Trajectory("abab", subject=1, extra={"rt": "[900, 400, null]", "load": (1, 2, None, None)}),
        bihrl.Trajectory("abc", subject=1, extra={"rt": ("700", "300", None), "load": "3"}),
    ]
    slopes = {"back": 0.2, "load": 0.1, "number": -0.05}
    found = bihrl.lognormal_times(walks, "rt", mu=[6, 6.5], first=0.4, delta=0.3, sigma=0.5, slopes=slopes).eval()
    means = np.array([6 + 0.4 + 0.1 - 0.05, 6 + 0.2 + 0.2 - 0.05, 6.5 + 0.4 + 0.3 - 0.1, 6.5 + 0.3 - 0.1])
    wanted = stats.lognorm.logpdf([900, 400, 700, 300], 0.5, scale=np.exp([means, means - 0.3]))
    assert_allclose(found, np.insert(wanted, 2, 0, axis=1))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1, 2, 3, 4]", "trajectory 'one', column 'rt': there are 4 values for 2 steps"),
        ("[1, 0]", "trajectory 'one', row 1: the time in 'rt' is not above 0"),
        (("1,5", "2"), "'1,5' is not a number"),
        ((None, 1, 2), "put each step's value with the state it leaves"),
        ("1200", "needs a time for each step"),
    ],
)
def test_times_that_could_be_misread_are_refused(cell, message):
    with pytest.raises(ValueError, match=message):
        bihrl.lognormal_times(
            [bihrl.Trajectory("abc", id="one", extra={"rt": cell})], "rt", mu=0, first=0, delta=0, sigma=1
        )
