"""The posterior over goals, against brute force and against simulated walkers."""

import numpy as np
import pymc as pm
import pytest
from scipy.special import softmax

import bihrl
from worlds import as_options, random_case, random_graph


def brute_force(mdp, options, setting, states, actions, prior):
    """Score each prefix in each goal's own world, which refuses a walk that goes on after the goal."""
    scores = np.full((len(states), len(mdp.states)), -np.inf)
    for goal in mdp.states:
        world = mdp.with_goal(goal, reward=5, options_see_goal=False)
        steps = [n for n in range(len(states)) if goal not in states[:n]]
        prefixes = [bihrl.Trajectory(states[: n + 1], actions and actions[:n]) for n in steps]
        scores[steps, goal] = bihrl.log_likelihood(world, options, prefixes, **setting)
    return softmax(scores + np.log(prior), axis=1)


def graph_case(seed, beta=None):
    mdp, options, setting = random_graph(seed, 3 * (seed % 2))
    return mdp, options, setting | ({} if beta is None else {"beta": beta})


def stochastic_case(seed):
    world, skills, setting = random_case(seed)
    return world.mdp(), as_options(skills), setting


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("case", [*map(graph_case, range(4)), graph_case(1, beta=500), *map(stochastic_case, range(3))])
def test_it_equals_brute_force_and_the_tracker(case, recorded):
    mdp, options, setting = case
    [walk] = bihrl.simulate(mdp, options, [0], beta=0.2, horizon=6 if len(mdp.states) > 4 else 3, seed=4)
    walk = bihrl.Trajectory(walk.states, walk.actions if recorded else None)
    plan, prior = bihrl.plan_goals(mdp, options, goal_reward=5, **setting), np.arange(1.0, len(mdp.states) + 1)
    posterior = bihrl.goal_posterior(plan, walk, prior=prior)
    assert posterior.data == pytest.approx(
        brute_force(mdp, options, setting, walk.states, walk.actions, prior), abs=1e-6
    )

    tracker = bihrl.GoalTracker(plan, walk.states[0], prior=prior)
    for step, state in enumerate(walk.states[1:]):
        with pytest.raises(ValueError, match="unknown state"):
            tracker.step("nowhere")
        assert tracker.step(state, walk.actions and walk.actions[step]).data == pytest.approx(posterior[step + 1].data)


@pytest.mark.parametrize("case", [graph_case(1), stochastic_case(0)])
def test_a_last_action_with_no_outcome_is_a_step(case):
    mdp, options, setting = case
    [walk] = bihrl.simulate(mdp, options, [0], beta=0.2, horizon=2, seed=4)
    walk = bihrl.Trajectory(walk.states[:-1], walk.actions)
    scores = np.full(len(mdp.states), -np.inf)
    for goal in set(mdp.states) - set(walk.states):
        world = mdp.with_goal(goal, reward=5, options_see_goal=False)
        [scores[goal]] = bihrl.log_likelihood(world, options, [walk], **setting)
    plan = bihrl.plan_goals(mdp, options, goal_reward=5, **setting)
    posterior = bihrl.goal_posterior(plan, walk, unfinished=True)
    assert posterior["state"].isnull().data.tolist() == [False, False, True]
    assert posterior[-1].data == pytest.approx(softmax(scores), abs=1e-6)


def test_an_unfinished_walk_is_not_at_its_goal():
    mdp, options, setting = graph_case(1)
    plan = bihrl.plan_goals(mdp, options, goal_reward=5, **setting)
    walk = bihrl.Trajectory([0, 1, 2])
    plain, going_on = (bihrl.goal_posterior(plan, walk, unfinished=flag)[-1] for flag in (False, True))
    assert plain.sel(goal=2) > 0 == going_on.sel(goal=2)
    assert going_on.drop_sel(goal=2).data == pytest.approx(plain.drop_sel(goal=2).data / (1 - plain.sel(goal=2).item()))
    with pytest.raises(ValueError, match="no goal explains the walk as far as 2"):
        bihrl.goal_posterior(plan, walk, prior={1: 1})


def test_it_is_calibrated_on_simulated_walkers():
    mdp, options, setting = random_graph(7, 3, n_nodes=30)
    plan, rng = bihrl.plan_goals(mdp, options, goal_reward=5, **setting), np.random.default_rng(0)
    starts = [bihrl.Trajectory([start], goal=goal) for start, goal in rng.integers(30, size=(2500, 2))]
    said, was = [], []
    # That a shorter walk stopped is evidence which a prefix does not hold.
    for walk in filter(lambda own: len(own.states) == 4, plan.simulate(starts, horizon=3, seed=rng)):
        said += [bihrl.goal_posterior(plan, walk)[-1].data]
        was += [np.arange(30) == walk.goal]
    said, was = np.ravel(said), np.ravel(was)
    for low, high in [(0, 0.01), (0.01, 0.05), (0.05, 0.15), (0.15, 0.3), (0.3, 1.1)]:
        own = (low <= said) & (said < high)
        assert own.sum() > 100
        assert abs(was[own].sum() - said[own].sum()) < 3.5 * np.sqrt((said * (1 - said))[own].sum())


def test_the_goal_can_be_a_categorical_in_a_users_model():
    mdp, options, setting = graph_case(1)
    plan, walk = bihrl.plan_goals(mdp, options, goal_reward=5, **setting), bihrl.Trajectory([0, 1, 2, 3])
    prior = softmax(np.arange(len(plan.goals)) / 5)
    with pm.Model() as model:
        bihrl.GoalSeeker("walks", plan, goal=pm.Categorical("goal", prior), observed=[walk])
    logp = model.compile_logp(mode="FAST_COMPILE")
    found = softmax([logp({"goal": goal}) for goal in range(len(prior))])
    assert found == pytest.approx(bihrl.goal_posterior(plan, walk, prior=prior)[-1].data)

    with pm.Model() as model:
        bihrl.GoalSeeker("walks", plan, goal=pm.Categorical("goal", prior, shape=2), observed=[walk, walk])
    logp = model.compile_logp(mode="FAST_COMPILE")
    assert logp({"goal": [4, 6]}) - logp({"goal": [4, 5]}) == pytest.approx(np.log(found[6] / found[5]))
