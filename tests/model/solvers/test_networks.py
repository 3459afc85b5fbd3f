"""Dead ends, traps, turns and patient agents: each solver against the oracle, and its gradient against differences."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from gradients import slopes_and_differences
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import bihrl
import oracles
from bihrl.model.kernels.tables import JOB_LANES, LINEAR, NEWTON, STATE_LANES
from worlds import BACKUPS, Chunk, Dense, Policy, as_options, deterministic, grid, random_policy, random_world

N = 8
DEAD_END, TRAP = 5, [6, 7]
GOALS = [2, 3, 4, DEAD_END, 7]


def town(seed, *, discount, slip=0.0, has_terminal=False):
    """A ring of five with short cuts, a dead end and a one-way loop; a noisy option, a fixed route and a chunk."""
    rng = np.random.default_rng(seed)
    successor = np.column_stack([(np.arange(N) + 1) % 5, rng.integers(5, size=N), rng.integers(N, size=N)])
    successor[[1, 3], 2] = DEAD_END, TRAP[0]
    successor[TRAP] = np.array(TRAP)[::-1, None]
    transitions = np.eye(N)[successor]
    transitions[:5, 1] = (1 - slip) * transitions[:5, 1] + slip * np.eye(N)[rng.integers(N, size=5)]
    transitions[DEAD_END] = transitions[TRAP, 1:] = 0
    terminal = has_terminal & (np.arange(N) == TRAP[0])
    world = Dense(transitions, rng.uniform(-3.5, -2, (N, 3)), rng.random((N, 3, 1)), terminal, discount)
    on_ring = np.arange(N) < 5
    routes = [Policy(np.tile([1.0, 0, 0], (N, 1)), 1.0 * (~on_ring | (np.arange(N) == end)), on_ring) for end in (0, 3)]
    noisy = Policy(np.tile([0.7, 0.2, 0.1], (N, 1)), np.where(on_ring, 0.4, 1), on_ring)
    return world, [*routes, Chunk((0, 2))] + [noisy] * (slip > 0)


def add_turns(seed, world):
    """Return the world with `back` and a listed feature, and those as an array [previous, state, next, feature]."""
    features = np.zeros((N, N, N, 2))
    features[np.arange(N), :, np.arange(N), 0] = 1
    linked = (world.transitions.sum(1) > 0) & ~world.terminal[:, None]
    turns = np.argwhere(linked[:, :, None] & linked[None])[::2]
    features[*turns.T, 1] = delay = np.random.default_rng(seed).random(len(turns))
    table = pd.DataFrame(turns, columns=["previous", "state", "next"]).assign(delay=delay)
    return world.mdp().with_turns(table=table), features


def setting_for(skills, has_turns):
    return {
        "theta": np.array([0.4, -1.2, -0.5][: 1 + 2 * has_turns]),
        "omega": np.linspace(0.5, 2, len(skills)),
        "beta": 1.1,
    }


def check_against_the_oracle(seed, world, skills, *, backup, has_turns, options_see_goal):
    """Score all histories of three steps from state 0, towards each goal that can be reached."""
    mdp, turn_features = add_turns(seed, world) if has_turns else (world.mdp(), None)
    setting = setting_for(skills, has_turns)
    options = as_options(skills)
    if has_turns:
        world, skills = oracles.with_turns(world, skills, turn_features)
    start = N * N if has_turns else 0
    paths, wanted = [], []
    for goal in GOALS:
        goal_states = np.arange(goal, len(world.terminal), N)
        task = oracles.with_goal(world, goal_states, 3)
        dead = oracles.dead_states(task)
        if dead[start] or (goal == 7 and world.terminal[6]):
            continue
        if options_see_goal:
            policy = oracles.solve(task, skills, **setting, backup=backup)[2]
        else:
            policy = oracles.solve(world, skills, **setting, backup=backup, blind_goal=(goal_states, 3))[2]
        safe = task._replace(transitions=task.transitions * (task.transitions @ dead == 0)[..., None])
        for states, actions in oracles.histories(safe, start, 3):
            bent = oracles.bent_policies(task, policy, states, actions, lapse=0.1)
            wanted.append(oracles.probability(task, skills, bent, states, actions))
            paths.append(bihrl.Trajectory(np.array(states) % N, actions, goal=goal))
    tasks = bihrl.goal_tasks(mdp, paths, reward=3, options_see_goal=options_see_goal)
    found = bihrl.log_likelihood(tasks, options, paths, **setting, backup=backup, lapse=0.1)
    assert_allclose(found, np.log(wanted), atol=1e-6)
    assert np.exp(found).sum() == pytest.approx(len(tasks))
    return tasks, options, paths, setting


def back_ends(outcomes):
    return set(np.concatenate(outcomes)["back_end"].tolist())


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("has_turns", [False, True])
@pytest.mark.parametrize("options_see_goal", [True, False])
@pytest.mark.parametrize(("seed", "discount", "slip"), [(0, 1, 0.2), (1, 0.9, 0.2), (2, 1, 0), (3, 0.9, 0)])
def test_sweeps_equal_the_oracle(seed, discount, slip, options_see_goal, has_turns, backup):
    world, skills = town(seed, discount=discount, slip=slip)
    check_against_the_oracle(seed, world, skills, backup=backup, has_turns=has_turns, options_see_goal=options_see_goal)


@pytest.mark.parametrize("back_end", ["job lanes"], indirect=True)
@pytest.mark.parametrize("has_turns", [False, True])
@pytest.mark.parametrize(
    ("seed", "discount", "backup", "has_terminal", "expected"),
    [
        (4, 1, "logsumexp", False, LINEAR),
        (5, 1, "logsumexp", True, LINEAR),
        (6, 1, "logsumexp", False, LINEAR),
        (7, 1, "boltzmann", False, JOB_LANES),
        (8, 0.9, "logsumexp", True, JOB_LANES),
    ],
)
def test_many_goals_at_once_equal_the_oracle_and_have_their_gradient(
    seed, discount, backup, has_terminal, expected, has_turns, back_end, outcomes
):
    world, skills = town(seed, discount=discount, has_terminal=has_terminal)
    case = check_against_the_oracle(seed, world, skills, backup=backup, has_turns=has_turns, options_see_goal=False)
    assert back_ends(outcomes) == {LINEAR} if expected == LINEAR else expected in back_ends(outcomes)
    found, wanted = slopes_and_differences(*case[:3], case[3] | {"lapse": 0.1, "backtracking": -0.4}, backup=backup)
    assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("backup", BACKUPS)
def test_the_gradient_with_turns_in_a_slippery_town(backup):
    world, skills = town(1, discount=0.9, slip=0.2)
    case = check_against_the_oracle(1, world, skills, backup=backup, has_turns=True, options_see_goal=True)
    assert_allclose(*slopes_and_differences(*case[:3], case[3] | {"lapse": 0.1}, backup=backup), rtol=1e-5, atol=1e-5)


def test_simulated_trips_with_turns_and_dead_ends_are_drawn_as_often_as_they_are_likely():
    world, skills = town(0, discount=1, slip=0.2)
    tasks, options, paths, setting = check_against_the_oracle(
        0, world, skills, backup="boltzmann", has_turns=True, options_see_goal=True
    )
    paths = [path for path in paths if path.goal == paths[0].goal]
    habits = {"lapse": 0.1, "backtracking": 1.0}
    drawn = bihrl.simulate(tasks, options, paths[:1] * 20_000, **setting, **habits, horizon=3, seed=0)
    counts = pd.Series([(trip.states, trip.actions) for trip in drawn]).value_counts().to_dict()
    seen = np.array([counts.get((path.states, path.actions), 0) for path in paths])
    expected = len(drawn) * np.exp(bihrl.log_likelihood(tasks, options, paths, **setting, **habits))
    assert seen.sum() == len(drawn)
    assert (abs(seen - expected) < 4.5 * np.sqrt(expected + 1)).all()


def test_left_is_anticlockwise_on_the_map_as_drawn():
    def turn_taken(mdp, path):
        """Return the feature that makes the second step likelier."""
        trip = [bihrl.Trajectory(path)]
        scores = {name: bihrl.log_likelihood(mdp, (), trip, beta=1, theta=[name]) for name in ("back", "left", "right")}
        return [name for name, score in scores.items() if score > bihrl.log_likelihood(mdp, (), trip, beta=1) + 0.3]

    room = bihrl.MDP.from_grid("...\n...\n...", discount=0.01).with_turns()
    assert turn_taken(room, ["x0y1", "x1y1", "x1y0"]) == ["left"]
    assert turn_taken(room, ["x0y1", "x1y1", "x1y2"]) == ["right"]
    assert turn_taken(room, ["x0y1", "x1y1", "x0y1"]) == ["back"]
    assert turn_taken(room, ["x0y1", "x1y1", "x2y1"]) == []
    streets = bihrl.MDP.from_graph(nx.grid_2d_graph(3, 3), discount=0.01).with_turns()
    assert turn_taken(streets, [(0, 1), (1, 1), (1, 0)]) == ["right"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": ["left"]}, "needs states that have places"),
        ({"features": ["bck"]}, "did you mean 'back'"),
        ({"table": pd.DataFrame({"previous": [0], "state": [2], "next": [1]})}, "0, 2, 1 is not possible"),
        ({"table": pd.DataFrame({"previous": [0, 0], "state": 1, "next": 2})}, "listed twice"),
        ({"table": pd.DataFrame({"previous": [9], "state": 1, "next": 2})}, "row 0: unknown state 9"),
    ],
)
def test_bad_turns_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        bihrl.MDP.from_graph(nx.cycle_graph(4), discount=0.9).with_turns(**arguments)


def test_a_column_of_text_gives_a_feature_for_each_kind_of_turn():
    table = pd.DataFrame({"previous": [0, 1], "state": [1, 2], "next": [2, 3], "kind": ["wide", "sharp"]})
    ring = bihrl.MDP.from_graph(nx.cycle_graph(4), discount=1e-9).with_turns(["kind"], table=table)
    assert ring.feature_names == ("kind=wide", "kind=sharp")
    trips = [bihrl.Trajectory([0, 1, 2]), bihrl.Trajectory([1, 2, 3])]
    scores = bihrl.log_likelihood(ring, (), trips, beta=1, theta={"kind=sharp": np.log(3)})
    assert_allclose(np.exp(scores), [0.5 * 0.5, 0.5 * 0.75])


def test_trajectories_that_meet_a_dead_state_are_named():
    mdp = town(0, discount=1)[0].mdp().with_goal(2, reward=0)
    for states, message in [
        ([0, 1, DEAD_END], "row 2: state 5 has no available action"),
        (TRAP, "row 0: state 6 cannot reach the goal 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            bihrl.log_likelihood(mdp, (), [bihrl.Trajectory(states)], beta=1)
    plan = bihrl.plan(mdp, beta=1)
    assert np.isneginf(plan.values).nonzero()[0].tolist() == [DEAD_END, *TRAP]
    assert np.isnan(plan.q[1, 2])
    assert_allclose(plan.policy.sum("choice"), [1, 1, 0, 1, 1, 0, 0, 0])

    risky = bihrl.MDP.from_arrays([[[0.5, 0.5], [1, 0]], [[0, 0], [0, 0]]], np.zeros((2, 2)), discount=0.5)
    with pytest.raises(ValueError, match="might have led to a dead end"):
        bihrl.log_likelihood(risky, (), [bihrl.Trajectory([0, 0], [0])], beta=1)
    with pytest.raises(ValueError, match=r"state 0.*no other state"):
        bihrl.plan(bihrl.MDP.from_graph(nx.path_graph(3, nx.DiGraph), discount=0.9), beta=1)


def test_a_noisy_go_to_option_keeps_clear_of_dead_ends():
    mdp = town(0, discount=0.9)[0].mdp()
    q = bihrl.plan(mdp, [bihrl.Option.go_to("home", 0, beta=0.1)], beta=1).q
    assert np.isfinite(q.sel(choice="home", state=[1, 2, 3, 4])).all()


def test_the_posterior_over_goals_rules_out_those_from_which_a_step_is_fatal():
    mdp = town(0, discount=1)[0].mdp()
    plan = bihrl.plan_goals(mdp, goals=[4, DEAD_END, 7], goal_reward=0, beta=1)
    assert np.isneginf(plan.values.sel(goal=4, state=TRAP)).all()
    assert_allclose(bihrl.goal_posterior(plan, bihrl.Trajectory([2, 3, 6], [0, 2]))[-1], [0, 0, 1])


def dense_newton(world, backup):
    """Policy iteration at β = 1."""
    values = np.zeros(len(world.reward))
    for _ in range(60):
        q = np.where(world.available, world.reward + world.discount * world.transitions @ values, -np.inf)
        best = logsumexp(q, 1) if backup == "logsumexp" else q.max(1)
        policy = softmax(q, 1) if backup == "logsumexp" else np.eye(q.shape[1])[q.argmax(1)]
        tangent = world.discount * np.einsum("sa,sat->st", policy, world.transitions)
        values = values + np.linalg.solve(np.eye(len(q)) - tangent, best - values)
    return values


def endless_world(seed, discount):
    world = random_world(np.random.default_rng(seed), n_states=6, discount=discount)
    return world._replace(terminal=np.zeros(6, bool))


@pytest.mark.parametrize("backup", ["max", "logsumexp"])
def test_a_patient_agent_who_never_finishes_is_planned_in_a_few_steps(backup):
    for seed in range(50):
        world = endless_world(seed, 0.9999)
        plan = bihrl.plan(world.mdp(), beta=1, backup=backup)
        assert_allclose(plan.values, dense_newton(world, backup), atol=2e-4)  # the tolerance / (1 − γ)
        assert plan.sweeps < 20


def test_newtons_method_keeps_to_the_defined_fixed_point(outcomes):
    rng = np.random.default_rng(3)
    for _ in range(150):
        shape = rng.integers(2, 6), rng.integers(2, 4)
        world = deterministic(rng.integers(shape[0], size=shape), rng.integers(-5, 6, shape), 0.998)
        world = Dense(world.transitions[:-1, :, :-1], *(part[:-1] for part in world[1:4]), world.discount)
        beta = rng.choice([0.3, 1, 2])
        plan = bihrl.plan(world.mdp(), beta=beta)
        assert_allclose(plan.values, oracles.values_by_steps_of(0.05, world, [], beta), atol=1e-3)
        assert plan.sweeps < 2000
    assert NEWTON in back_ends(outcomes)


@pytest.mark.parametrize("backup", BACKUPS)
def test_a_patient_agents_gradient_matches_differences(backup, outcomes):
    world = endless_world(0, 0.9999)
    options = as_options([random_policy(np.random.default_rng(0), world)])
    point = {"theta": np.array([0.3, -0.2]), "omega": np.array([0.7]), "beta": 0.8}
    trips = bihrl.simulate(world.mdp(), options, [0, 1], **point, backup=backup, horizon=10, seed=0)
    assert_allclose(*slopes_and_differences(world.mdp(), options, trips, point, backup=backup), rtol=1e-4, atol=1e-4)
    assert back_ends(outcomes) == {NEWTON}


@pytest.mark.parametrize(
    ("backup", "step_reward", "slip"),
    [("logsumexp", -1.1, 0), ("logsumexp", -1.1, 0.1), ("max", 0.1, 0), ("boltzmann", 0.1, 0.1)],
)
def test_rewards_with_no_values_are_shown_to_have_none(backup, step_reward, slip, outcomes):
    room = bihrl.MDP.from_grid("....\n" * 3 + "...G", discount=1, step_reward=step_reward, slip=slip)
    with pytest.raises(bihrl.ConvergenceError, match="have no values"):
        bihrl.plan(room, beta=1, backup=backup)
    with pytest.raises(bihrl.ConvergenceError, match="have no values"):
        bihrl.log_likelihood(room, (), [bihrl.Trajectory(["x0y0", "x1y0"])], beta=1, backup=backup)
    assert np.concatenate(outcomes)["sweeps"].max() < 50


def test_values_exist_exactly_while_the_spectral_radius_is_under_one():
    world = grid(4, 0, discount=1, terminals=[15])
    radius = abs(np.linalg.eigvals(world.transitions.sum(1)[:15, :15])).max()
    base = grid(4, 0, discount=1)  # whose own radius is 4, so the goal's task has values where it has none
    for margin, has_values in [(-1e-6, True), (1e-6, False)]:
        task = base._replace(reward=base.reward - np.log(radius) + margin).mdp().with_goal(15, reward=0)
        if has_values:
            assert np.isfinite(bihrl.plan(task, beta=1, backup="logsumexp").values).all()
        else:
            with pytest.raises(bihrl.ConvergenceError, match="have no values"):
                bihrl.plan(task, beta=1, backup="logsumexp")


def test_a_trip_worth_minus_two_thousand_is_still_right(outcomes):
    road = nx.MultiDiGraph([(n, n + 1, {"cost": cost}) for n in range(20) for cost in (-100, -101)])
    mdp = bihrl.MDP.from_graph(road, discount=1, reward="cost", terminal=[20])
    assert bihrl.plan(mdp, beta=1, backup="logsumexp").values[0] == pytest.approx(20 * np.logaddexp(-100, -101))
    assert back_ends(outcomes) == {STATE_LANES}


def test_a_last_action_with_no_outcome_is_scored_without_its_transition():
    world, skills = town(1, discount=0.9, slip=0.2)
    mdp, options = world.mdp(), as_options(skills)
    setting = setting_for(skills, False) | {"perseveration": 0.5}
    outcomes = [bihrl.Trajectory([0, 1, state], [0, 1]) for state in np.flatnonzero(world.transitions[1, 1])]
    unfinished = [bihrl.Trajectory([0, 1], [0, 1]), bihrl.Trajectory([0, 1], [0])]
    scores = bihrl.log_likelihood(mdp, options, unfinished + outcomes, **setting)
    assert len(outcomes) == 2
    assert scores[0] == pytest.approx(logsumexp(scores[2:]))
    assert scores[1] > scores[0]
    with pytest.raises(ValueError, match="row 0: action 2 is not available"):
        bihrl.log_likelihood(mdp, (), [bihrl.Trajectory([6], [2])], beta=1)
