"""Learned options, against the same options given as tables, the oracle and central differences."""

import tracemalloc
from collections import Counter

import numpy as np
import pymc as pm
import pytest
from gradients import slopes_and_differences
from scipy.special import expit
from scipy.stats import chisquare

import bihrl
import oracles
from bihrl.model.distributions.variants import variant
from worlds import Policy, as_options, random_case

BACKUPS = ["max", "logsumexp"]


def random_coefficients(rng, n_features=2):
    slopes = {"termination_slopes": rng.normal(size=n_features), "weight_slopes": rng.normal(size=n_features)}
    return {"reward": rng.normal(size=n_features), "termination": rng.normal()} | slopes


def features_by_state(world):
    entering = world.transitions * world.available[..., None] * (1 - np.eye(len(world.terminal)))[:, None]
    total = entering.sum((0, 1))
    return np.einsum("sat,saf->tf", entering, world.features) / np.where(total > 0, total, 1)[:, None]


def as_table(world, reward, termination, termination_slopes, discount=0.9):
    own_world = world._replace(reward=0 * world.reward, discount=discount)
    *_, policy = oracles.solve(own_world, [], theta=reward, omega=[], beta=1, backup="logsumexp")
    ends = expit(termination + features_by_state(world) @ termination_slopes)
    return Policy(policy, ends, ~world.terminal)


def walks_in(mdp, with_goals=False, seed=0):
    starts = [bihrl.Trajectory([n % 2], goal=2 + n % 2 if with_goals else None) for n in range(8)]
    tasks = bihrl.goal_tasks(mdp, starts, reward=2) if with_goals else mdp
    walks = bihrl.simulate(tasks, (), starts, beta=0.5, horizon=6, seed=seed)
    return tasks, walks + [bihrl.Trajectory(walk.states, goal=walk.goal) for walk in walks]


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("seed", range(4))
def test_values_and_likelihood_equal_those_of_the_same_option_as_a_table(seed, backup):
    world, skills, point = random_case(seed)
    rng = np.random.default_rng(seed)
    given = [random_coefficients(rng) | {"discount": discount} for discount in (0.9, 0.6)]
    for coefficients in given:
        del coefficients["weight_slopes"]
    fixed = as_options(skills)[2:]
    learned = [bihrl.Option.learned(f"l{at}", **coefficients) for at, coefficients in enumerate(given)]
    tables = [bihrl.Option.from_policy(f"l{at}", *as_table(world, **own)) for at, own in enumerate(given)]
    mdp = world.mdp()
    point |= {"backup": backup, "tolerance": 1e-11, "omega": [0.7, 1.3, 2 * (seed > 0), 0.4]}

    def mixed(options):
        return [options[0], fixed[0], options[1], fixed[1]]

    found, wanted = (bihrl.plan(mdp, mixed(options), **point) for options in (learned, tables))
    assert found.values == pytest.approx(wanted.values, abs=1e-7)
    assert found.policy.to_numpy() == pytest.approx(wanted.policy.to_numpy(), abs=1e-7)
    for tasks, walks in [walks_in(mdp), walks_in(world._replace(terminal=np.zeros(4, bool)).mdp(), with_goals=True)]:
        if tasks is not mdp:
            endless = world._replace(terminal=np.zeros(4, bool))
            tables = [bihrl.Option.from_policy(f"l{at}", *as_table(endless, **own)) for at, own in enumerate(given)]
        found, wanted = (
            bihrl.log_likelihood(tasks, mixed(options), walks, **point, lapse=0.1) for options in (learned, tables)
        )
        assert found == pytest.approx(wanted, abs=1e-7)


def test_a_weight_that_varies_by_state_equals_an_option_for_each_state():
    world, _, point = random_case(1)
    coefficients = random_coefficients(np.random.default_rng(0))
    learned = bihrl.Option.learned("l", **coefficients)
    weights = np.exp(features_by_state(world) @ coefficients.pop("weight_slopes"))
    table = as_table(world, **coefficients)
    starts = np.flatnonzero(~world.terminal)
    by_state = as_options([table._replace(initiation=np.arange(4) == state) for state in starts])
    mdp, walks = walks_in(world.mdp())
    point |= {"backup": "logsumexp"}
    found = bihrl.log_likelihood(mdp, [learned], walks, **point | {"omega": [1]})
    assert found == pytest.approx(bihrl.log_likelihood(mdp, by_state, walks, **point | {"omega": weights[starts]}))


def test_draws_follow_the_likelihood():
    world, _, point = random_case(1)
    mdp = world.mdp()
    options = [bihrl.Option.learned("l", **random_coefficients(np.random.default_rng(1)))]
    point |= {"omega": [3], "backup": "logsumexp"}
    histories = oracles.histories(world, 0, 2)
    chances = np.exp(bihrl.log_likelihood(mdp, options, [bihrl.Trajectory(*one) for one in histories], **point))
    walks = bihrl.simulate(mdp, options, [0] * 20_000, **point, horizon=2, seed=0)
    seen = Counter((walk.states, walk.actions) for walk in walks)
    assert chances.sum() == pytest.approx(1)
    assert chisquare([seen[history] for history in histories], len(walks) * chances).pvalue > 1e-3


@pytest.mark.filterwarnings("ignore:beta and a real-valued theta")
@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("with_goals", [False, True])
def test_the_gradient_equals_differences(with_goals, backup):
    world, skills, point = random_case(2)
    world = world._replace(terminal=world.terminal & (not with_goals))
    rng = np.random.default_rng(3)
    tasks, walks = walks_in(world.mdp(), with_goals)
    others = [bihrl.Option.learned("constant", **random_coefficients(rng), discount=0.7), as_options(skills)[3]]
    coefficients = random_coefficients(rng)
    point |= coefficients | {"omega": np.array([1.5, 0.6, 0.8]), "lapse": 0.1, "backtracking": -0.4}

    def arguments(values):
        option = bihrl.Option.learned("free", **{name: values[name] for name in coefficients})
        rest = {name: value for name, value in values.items() if name not in coefficients}
        return {"options": [option, *others], "backup": backup, "tolerance": 1e-12} | rest

    with pm.Model() as model:
        free = {name: pm.Flat(name, shape=np.shape(value)) for name, value in point.items()}
        bihrl.HierarchicalPlanner("walks", tasks, observed=walks, **arguments(free))

    def score(name, index, shift):
        moved = np.array(point[name], float)
        moved[index] += shift
        return bihrl.log_likelihood(tasks, trajectories=walks, **arguments(point | {name: moved})).sum()

    entries = [(name, index) for name, value in point.items() for index in np.ndindex(np.shape(value))]
    wanted = [(score(*entry, 1e-5) - score(*entry, -1e-5)) / 2e-5 for entry in entries]
    assert model.compile_dlogp(mode="FAST_COMPILE")(point) == pytest.approx(wanted, rel=1e-5, abs=1e-5)


def test_a_fit_recovers_an_options_reward_and_the_analyses_take_it():
    mdp = bihrl.MDP.from_grid("a...\n....\n...b\n", discount=0.9, step_reward=0)
    agent = {"beta": 1, "omega": [8, 8], "backup": "max"}
    other = bihrl.Option.learned("other", {"b": 2}, -2)  # alone, an option that ends would only be chosen again
    true = bihrl.Option.learned("o", {"a": 1.5}, -2)
    walks = bihrl.simulate(mdp, [true, other], ["x2y1"] * 60, **agent, horizon=20, seed=0)
    with pm.Model(coords=bihrl.coords(mdp)) as model:
        option = bihrl.Option.learned("o", {"a": pm.Normal("liking", 0, 2)}, pm.Normal("ending", 0, 2))
        bihrl.HierarchicalPlanner("walks", mdp, [option, other], observed=walks, **agent, perseveration=0.0)
    idata = bihrl.fit(model, method="laplace", draws=200, seed=0)
    for name, truth in [("liking", 1.5), ("ending", -2)]:
        drawn = idata.posterior[name]
        assert abs(drawn.mean() - truth) < 3 * drawn.std() < 1.5
    assert bihrl.segment(idata, model, draws=5)["primitive"].mean() < 0.2

    point = {"liking": 1.2, "ending": -1.0}
    scores = [each.compile_logp(mode="FAST_COMPILE")(point) for each in (model, variant(model, {"lapse": 0.0}))]
    assert scores[0] == pytest.approx(scores[1])
    assert variant(model, {"options": (), "omega": None}).free_RVs == []
    drawn = pm.draw(model["walks"], random_seed=0, mode="FAST_COMPILE")
    assert len(bihrl.predicted_trajectories(model["walks"], drawn)) == len(walks)


def test_memory_is_linear_in_states_and_options():
    def peak(side, n_options):
        mdp = bihrl.MDP.from_grid("a" + f"{'.' * side}\n"[1:] + f"{'.' * side}\n" * (side - 1), discount=0.8)
        options = [bihrl.Option.learned(f"o{at}", [at], -2, discount=0.8) for at in range(n_options)]
        tracemalloc.start()
        bihrl.plan(mdp, options, beta=1, backup="logsumexp")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(4, 4)  # loads the kernels
    small = peak(25, 4)
    assert peak(50, 4) < 5 * small  # dense exits would take 16 times as much
    assert peak(25, 16) < 5 * small


@pytest.mark.parametrize(
    ("changes", "backup", "message"),
    [
        ({}, "boltzmann", 'need the backup "logsumexp" or "max"'),
        ({"reward": {"c": 1}}, "max", "option 'o': reward: .*'c'"),
        ({"reward": [1, 2]}, "max", "one entry per feature"),
        ({"termination": np.nan}, "max", "termination must be one finite number"),
        ({"discount": 1}, "max", "discount must be a number between 0 and 1"),
        ({"termination": pm.Normal.dist()}, "max", "option 'o': termination must be an array of numbers"),
    ],
)
def test_bad_options_are_refused(changes, backup, message):
    mdp = bihrl.MDP.from_grid("a..\n", discount=0.9)
    arguments = {"reward": {"a": 1}, "termination": 0} | changes
    with pytest.raises(ValueError, match=message):
        bihrl.plan(mdp, [bihrl.Option.learned("o", **arguments)], beta=1, backup=backup)


def test_rewards_with_no_values_are_told_from_a_failure():
    mdp = bihrl.MDP.from_grid("..m\n..G", discount=1)
    options, walk = [bihrl.Option.learned("o", {"m": 1}, -1)], [bihrl.Trajectory(["x0y0", "x1y0"], ["E"])]
    for backup, given in [("max", {"theta": [3], "beta": 1}), ("logsumexp", {"beta": 0.2})]:
        with pytest.raises(bihrl.ConvergenceError, match="have no values"):
            bihrl.log_likelihood(mdp, options, walk, **given, backup=backup)


@pytest.mark.parametrize("backup", ["max", "logsumexp"])
def test_a_patient_agent_who_never_finishes_has_the_likelihood_of_the_same_option_as_a_table(backup):
    mdp = bihrl.MDP.from_grid("..m\n...", discount=0.9999)
    own = bihrl.plan(
        bihrl.MDP.from_grid("..m\n...", discount=0.9, step_reward=0), theta=[1], beta=1, backup="logsumexp"
    )
    as_table = bihrl.Option.from_policy("o", own.policy.to_numpy(), np.full(6, 0.5))
    walks = bihrl.simulate(mdp, [as_table], ["x0y0"] * 3, beta=0.5, horizon=10, seed=0)
    learned, point = [bihrl.Option.learned("o", [1], 0)], {"theta": np.array([0.5]), "beta": 1.0}
    found, expected = (
        bihrl.log_likelihood(mdp, options, walks, **point, backup=backup) for options in (learned, [as_table])
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)
    found, expected = (
        slopes_and_differences(mdp, options, walks, point, backup=backup)[0] for options in (learned, [as_table])
    )
    np.testing.assert_allclose(found, expected, rtol=1e-4)
