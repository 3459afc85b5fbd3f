"""Bounded planners, cues, the learner and a free discount, beside the oracle, differences and simulation."""

from collections import Counter

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from gradients import slopes_and_differences
from scipy import stats

import bihrl
import oracles
from worlds import BACKUPS, as_options, random_case

CUES = ["stay", "revisit", "familiar", "last_choice", "learned"]


def random_mind(seed, depth=3):
    """A case of `random_case`, with a bounded agent who has every cue that needs no places, and a table of its own."""
    world, skills, plain = random_case(seed)
    rng = np.random.default_rng([seed, 1])
    n_states = len(world.terminal)
    features = rng.normal(size=(n_states, 2))
    heuristic = pd.DataFrame({"state": range(n_states), "a": features[:, 0], "b": features[:, 1]})
    own = rng.normal(size=(n_states, n_states)) * (rng.random((n_states, n_states)) < 0.7)
    table = pd.DataFrame(
        [(*key, own[key]) for key in zip(*own.nonzero(), strict=True)], columns=["previous", "next", "own"]
    )
    agent = bihrl.Agent(bihrl.LookAhead(depth, [heuristic, "unsolved"]), [*CUES, table])
    values = plain | {"heuristic": rng.normal(size=3), "cues": rng.normal(size=6), "foresight": 0.6, "lapse": 0.1}
    values |= {"learning_rate": 0.4, "trace": 0.7}

    def probabilities(paths, backup="boltzmann", **changes):
        given = values | changes
        discounted = world._replace(discount=given.get("discount", world.discount))
        leaves = np.column_stack([features, np.ones(n_states)]) @ given["heuristic"]
        planning = {name: given[name] for name in ("theta", "omega", "beta")}
        logits = oracles.look_ahead(
            discounted, skills, **planning, leaves=leaves, depth=given.get("depth", depth), backup=backup
        )
        learning = {name: given[name] for name in ("theta", "learning_rate", "trace")}
        for (states, actions), steps in zip(paths, oracles.cues_along(discounted, paths, **learning), strict=True):
            of_table = [world.transitions[state] @ own[states[t - 1]] * (t > 0) for t, state in enumerate(states[:-1])]
            bonuses = [given["cues"] @ [*step.values(), row] for step, row in zip(steps, of_table, strict=True)]
            policies = oracles.cued_policies(
                world, skills, logits, states, bonuses, foresight=given["foresight"], lapse=given["lapse"]
            )
            yield oracles.probability(world, skills, policies, states, actions) if actions else 1.0

    return world, as_options(skills), agent, values, probabilities


def some_walks(world, options, seed, n=5, horizon=6):
    return bihrl.simulate(world.mdp(), options, [0] * n, beta=0.3, horizon=horizon, seed=seed)


def paths_of(walks):
    return [(walk.states, walk.actions) for walk in walks]


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("seed", range(8))
def test_the_likelihood_equals_the_oracles(seed, backup):
    world, options, agent, values, probabilities = random_mind(seed)
    walks = some_walks(world, options, seed)
    for changes in [{}, {"discount": 0.6}, {"depth": 1}, {"depth": 5, "foresight": 1}, {"beta": 0}, {"beta": 200}]:
        found = bihrl.log_likelihood(world.mdp(), options, walks, agent=agent, backup=backup, **values | changes)
        np.testing.assert_allclose(found, np.log([*probabilities(paths_of(walks), backup, **changes)]), atol=1e-8)


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("seed", range(4))
def test_the_gradient_equals_differences(seed, backup):
    world, options, agent, values, _ = random_mind(seed)
    point = values | {"omega": values["omega"] + 0.2, "discount": 0.8, "perseveration": 0.3, "backtracking": -0.4}
    walks = some_walks(world, options, seed, horizon=12)
    found, expected = slopes_and_differences(
        world.mdp(), options, walks, point, agent=agent, backup=backup, repeats="state"
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_histories_sum_to_one_and_are_simulated_as_often_as_they_are_likely(seed):
    world, options, agent, values, _ = random_mind(seed)
    mdp, n = world.mdp(), 6000
    (before,) = some_walks(world, options, seed, n=1)

    def as_subject(subject, *steps):
        return bihrl.Trajectory(*steps, subject=subject)

    paths = oracles.histories(world, 0, 3)
    history = [as_subject(at, before.states, before.actions) for at in range(max(n, len(paths)))]
    walks = [as_subject(at, *path) for at, path in enumerate(paths)]
    chances = np.exp(bihrl.log_likelihood(mdp, options, walks, agent=agent, history=history, **values))
    assert chances.sum() == pytest.approx(1, abs=1e-9)

    starts = [as_subject(at, [0]) for at in range(n)]
    drawn = Counter(
        paths_of(bihrl.simulate(mdp, options, starts, agent=agent, history=history, horizon=3, seed=seed, **values))
    )
    assert drawn.keys() <= set(paths)
    counts = np.array([drawn[path] for path in paths])
    assert (stats.binom.cdf(counts, n, chances) > 1e-6).all()
    assert (stats.binom.sf(counts - 1, n, chances) > 1e-6).all()


def test_a_simulated_learner_carries_its_memory_from_one_trajectory_to_the_next():
    world, options, agent, values, probabilities = random_mind(1)
    n = 4000
    starts = [bihrl.Trajectory([0], subject=subject) for _ in range(2) for subject in range(n)]
    walks = paths_of(bihrl.simulate(world.mdp(), options, starts, agent=agent, horizon=1, seed=0, **values))
    drawn = Counter(zip(walks[:n], walks[n:], strict=True))
    chances = np.array([np.prod([*probabilities(both)]) for both in drawn])
    assert stats.chisquare([*drawn.values()], n * chances / chances.sum()).pvalue > 1e-3
    assert chances.sum() > 0.99


@pytest.mark.parametrize("backup", BACKUPS)
def test_many_unlike_subjects_score_as_each_does_alone(backup):
    world, options, agent, values, probabilities = random_mind(0)
    rng, n = np.random.default_rng(0), 21  # more than fill a block of lanes, at either depth
    own = {"beta": rng.uniform(0.2, 3, n), "omega": rng.uniform(0.5, 2, (n, len(options)))}
    walks, grouped = some_walks(world, options, 0, n), {"agent": agent, "backup": backup, "group": range(n)}
    point = values | own | {"cues": values["cues"] * [1, 1, 0, 0, 0, 1]}  # no memory passes between them
    np.testing.assert_allclose(
        *slopes_and_differences(world.mdp(), options, walks, point, **grouped), rtol=1e-5, atol=1e-6
    )
    own["omega"] *= rng.random(own["omega"].shape) < 0.5
    own["depth"] = rng.choice([2, 4], n)
    found = bihrl.log_likelihood(world.mdp(), options, walks, **grouped, **point | own)
    for subject, path in enumerate(paths_of(walks)):
        alone = {name: each[subject] for name, each in own.items()}
        assert found[subject] == pytest.approx(np.log(*probabilities([path], backup, cues=point["cues"], **alone)))


@pytest.mark.parametrize("seed", range(4))
def test_a_great_depth_gives_the_full_planner(seed):
    world, skills, values = random_case(seed)
    mdp, options = world.mdp(), as_options(skills)
    walks = some_walks(world, options, seed)
    full = bihrl.log_likelihood(mdp, options, walks, **values, backup="max")
    deep = bihrl.Agent(bihrl.LookAhead(300))
    np.testing.assert_allclose(
        bihrl.log_likelihood(mdp, options, walks, **values, backup="max", agent=deep), full, atol=1e-6
    )
    plans = [bihrl.plan(mdp, options, **values, backup="max", agent=agent) for agent in (None, deep)]
    np.testing.assert_allclose(plans[1].values, plans[0].values, atol=1e-6)
    np.testing.assert_allclose(plans[1].policy, plans[0].policy, atol=1e-6)


def test_each_group_learns_at_its_own_rate_from_what_the_others_left():
    world, options, agent, values, probabilities = random_mind(2)
    walks, group, rates = some_walks(world, options, 2), np.array([0, 1, 0, 1, 1]), np.array([0.2, 0.8])
    point = values | {"learning_rate": rates, "omega": values["omega"] + 0.2}
    found = bihrl.log_likelihood(world.mdp(), options, walks, agent=agent, group=group, **point)
    expected = probabilities(paths_of(walks), learning_rate=rates[group], omega=point["omega"])
    np.testing.assert_allclose(found, np.log([*expected]), atol=1e-8)
    found, expected = slopes_and_differences(world.mdp(), options, walks, point, agent=agent, group=group)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_memories_are_kept_apart_by_their_columns():
    world, options, _, _, _ = random_mind(3)
    walks = [
        bihrl.Trajectory(walk.states, walk.actions, subject=at % 2, extra={"block": at // 4})
        for at, walk in enumerate(some_walks(world, options, 3, n=8))
    ]

    def scores(some, memory):
        agent = bihrl.Agent(cues=["familiar", "learned"], memory=memory)
        return bihrl.log_likelihood(world.mdp(), (), some, beta=0, agent=agent, cues=[1, 1], learning_rate=0.5)

    np.testing.assert_allclose(scores(walks, ["subject"])[1::2], scores(walks[1::2], []))
    np.testing.assert_allclose(scores(walks, ["subject", "block"])[5::2], scores(walks[5::2], []))
    assert not np.allclose(scores(walks, [])[1::2], scores(walks[1::2], []))
    with pytest.raises(ValueError, match="memory: unknown column 'blok'"):
        scores(walks, ["blok"])


def test_a_memory_that_subjects_share_keeps_the_order_of_the_data_or_is_refused():
    world, options, *_ = random_mind(3)
    paths = paths_of(some_walks(world, options, 3, n=8))
    mind = {"beta": 0, "agent": bihrl.Agent(cues=["last_choice"], memory=[]), "cues": [1]}
    walks = [bihrl.Trajectory(*path, subject=at % 2) for at, path in enumerate(paths)]
    found = bihrl.log_likelihood(world.mdp(), (), walks[5:], history=walks[:5], **mind)
    np.testing.assert_allclose(found, bihrl.log_likelihood(world.mdp(), (), walks, **mind)[5:])
    walks = [bihrl.Trajectory(*path, subject=at % 2, number=1 + at // 2) for at, path in enumerate(paths)]
    with pytest.raises(ValueError, match="several subjects share a memory"):
        bihrl.log_likelihood(world.mdp(), (), walks[5:], history=walks[:5], **mind)


@pytest.mark.parametrize(
    "agent",
    [
        {"perseveration": 1, "repeats": "state"},
        {"agent": bihrl.Agent(cues=["learned"], memory=["subject"]), "cues": [1], "learning_rate": 0.5},
    ],
)
def test_held_out_trials_are_remembered_on_both_sides(agent):
    mdp = bihrl.MDP.from_grid("...\n...", discount=0.9)
    starts = [bihrl.Trajectory(["x0y0"], subject=at // 6, goal=["x2y1", "x2y0"][at % 2]) for at in range(12)]
    tasks = bihrl.goal_tasks(mdp, starts, reward=2)
    walks = bihrl.simulate(tasks, (), starts, beta=1, seed=0)
    rows = [
        (at, walk.subject, walk.goal, *step)
        for at, walk in enumerate(walks)
        for step in zip(walk.states, [*walk.actions, None], strict=True)
    ]
    table = pd.DataFrame(rows, columns=["trajectory", "subject", "goal", "state", "action"])
    fitted = bihrl.read_trajectories(table, mdp, hold_out={"goal": "x2y0"})
    whole = bihrl.log_likelihood(tasks, (), walks, beta=1, **agent)
    for side, expected in [(fitted, whole[::2]), (fitted.held_out, whole[1::2])]:
        np.testing.assert_allclose(
            bihrl.log_likelihood(bihrl.goal_tasks(mdp, side, reward=2), (), side, beta=1, **agent), expected
        )
        assert not np.allclose(bihrl.log_likelihood(tasks, (), list(side), beta=1, **agent), expected)


def test_a_function_of_the_history_is_a_cue_like_any_other():
    def familiar(history, action, _):
        steps = [step for each in [*history.earlier, history] for step in zip(each.states, each.actions, strict=False)]
        return np.log1p(steps.count((history.states[-1], action)))

    world, options, _, values, _ = random_mind(4)
    mdp, walks = world.mdp(), some_walks(world, options, 4)
    agents = [
        bihrl.Agent(cues=cues)
        for cues in (
            ["familiar", "revisit"],
            [familiar, {"revisit": lambda history, _, there: there in history.states}],
        )
    ]
    given = {"beta": 0.5, "cues": {"familiar": 1, "revisit": -1}, "theta": values["theta"]}
    np.testing.assert_allclose(*(bihrl.log_likelihood(mdp, options, walks, agent=agent, **given) for agent in agents))
    built_in, own = (
        bihrl.simulate(mdp, options, [0] * 10, agent=agent, **given, horizon=8, seed=0) for agent in agents
    )
    assert own == built_in
    with pytest.raises(ValueError, match="the cue 'bad' is nan"):
        bihrl.log_likelihood(mdp, (), walks, beta=1, agent=bihrl.Agent(cues={"bad": lambda *_: np.nan}), cues=[1])


def test_an_expression_over_steps_and_actions_is_a_cue():
    world, options, _, values, _ = random_mind(5)
    mdp, walks = world.mdp(), some_walks(world, options, 5)
    steps = [step for path in oracles.cues_along(world, paths_of(walks), theta=values["theta"]) for step in path]
    familiar = np.array([step["familiar"] for step in steps])
    expected = bihrl.log_likelihood(mdp, options, walks, beta=1, agent=bihrl.Agent(cues=["familiar"]), cues=[0.7])
    np.testing.assert_allclose(bihrl.log_likelihood(mdp, options, walks, beta=1, cue_values=0.7 * familiar), expected)
    found, differences = slopes_and_differences(mdp, options, walks, {"beta": 1.0, "cue_values": familiar})
    np.testing.assert_allclose(found, differences, rtol=1e-5, atol=1e-7)
    with pm.Model():
        variable = bihrl.HierarchicalPlanner("walks", mdp, beta=1, cue_values=familiar, observed=walks)
    with pytest.raises(ValueError, match="belong to the observed steps"):
        pm.draw(variable, mode="FAST_COMPILE")


def test_distances_are_straight_lines_in_steps():
    mdp = bihrl.MDP.from_grid("...\n..G", discount=1)
    walk = [bihrl.Trajectory(["x0y0", "x1y0"], ["E"])]
    nearer = np.sqrt(5) - np.array([np.sqrt(5), np.sqrt(2), 2, np.sqrt(5)])  # by N, E, S and W
    expected = np.log(np.exp(2 * nearer[1]) / np.exp(2 * nearer).sum())
    by_cue = bihrl.log_likelihood(mdp, (), walk, beta=0, agent=bihrl.Agent(cues=["toward_goal"]), cues=[2])
    greedy = bihrl.Agent(bihrl.LookAhead(1, ["distance"]))
    np.testing.assert_allclose(
        [by_cue, bihrl.log_likelihood(mdp, (), walk, beta=1, agent=greedy, heuristic=[-2])], expected
    )


@pytest.mark.parametrize("see", [True, False])
@pytest.mark.parametrize("backup", BACKUPS)
def test_a_free_discount_equals_that_of_the_world_with_goals_and_turns(backup, see):
    def tasks_at(discount):
        mdp = bihrl.MDP.from_grid("....\n.#..\n....", discount=discount, slip=0.1).with_turns()
        return bihrl.goal_tasks(mdp, starts, reward=3, options_see_goal=see)

    starts = [bihrl.Trajectory(["x0y0"], goal=goal) for goal in ["x3y2", "x2y0"] * 3]
    options = [bihrl.Option.go_to("corner", "x3y0"), bihrl.Option.sequence("run", ["E", "E", "S"])]
    free = tasks_at(1)
    values = {"beta": 1.2, "omega": np.array([1.5, 0.5]), "theta": np.array([-0.5, -0.3, -0.1])}
    walks = bihrl.simulate(tasks_at(0.9), options, starts, **values, seed=0)
    found = bihrl.log_likelihood(free, options, walks, **values, discount=[0.9, 0.6], backup=backup)
    expected = [bihrl.log_likelihood(tasks_at(each), options, walks, **values, backup=backup) for each in (0.9, 0.6)]
    np.testing.assert_allclose(found, expected, atol=1e-6)
    found, differences = slopes_and_differences(free, options, walks, values | {"discount": 0.8}, backup=backup)
    np.testing.assert_allclose(found, differences, rtol=1e-4, atol=1e-5)


def test_a_subgoal_equals_an_option_written_out_for_each_goal():
    mdp = bihrl.MDP.from_grid("....\n....", discount=1)
    targets = {"x3y1": ["x2y0", "x2y1"], "x0y1": "x1y1"}
    starts = [bihrl.Trajectory(["x3y0"], goal=goal) for goal in [*targets, "x0y0"] * 4]
    tasks = bihrl.goal_tasks(mdp, starts, reward=0)
    by_hand = {task: [bihrl.Option.go_to("half", targets[task[1]])] if task[1] in targets else [] for task in tasks}
    walks = bihrl.simulate(tasks, by_hand, starts, beta=1, omega=[3], seed=0)
    found, expected = (
        bihrl.log_likelihood(tasks, options, walks, beta=1, omega=[3])
        for options in ([bihrl.Option.subgoal("half", targets)], by_hand)
    )
    np.testing.assert_allclose(found, expected)


def test_a_table_of_each_action_after_itself_is_perseveration():
    mdp = bihrl.MDP.from_grid("...\n..G", discount=0.9, slip=0.2)
    walks = bihrl.simulate(mdp, (), ["x0y0"] * 9, beta=0.5, seed=0)
    agent = bihrl.Agent(cues=[pd.DataFrame({"previous_action": mdp.actions, "action": mdp.actions, "again": 1})])
    found = bihrl.log_likelihood(mdp, (), walks, beta=1, agent=agent, cues=[0.8])
    np.testing.assert_allclose(found, bihrl.log_likelihood(mdp, (), walks, beta=1, perseveration=0.8))
    with pytest.raises(ValueError, match="again needs to know which was taken"):
        bihrl.log_likelihood(mdp, (), [bihrl.Trajectory(["x0y0", "x0y0"])], beta=1, agent=agent, cues=[0.8])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("state,mine\nx0y0,1\nx9y0,2", r"line 3: state: unknown state 'x9y0'"),
        ("state,action,mine\nx0y0,N,1\nx1y0,N,1\nx0y0,N,2", r"line 4: this state and action came before, at 2"),
        ("state,mine\nx0y0,1\nx1y0,", r"line 3: the mine is missing"),
        ("state,mine\nx0y0,1\n,2", r"line 3: the state is missing"),
        ("goal,mine\nx0y0,1", r"no trajectory has a goal"),
        ("place,mine\n1,1", r"needs some of the columns previous, previous_action, state"),
    ],
)
def test_a_faulty_table_is_refused_with_its_line(text, cause, tmp_path):
    (tmp_path / "cues.csv").write_text(text)
    mdp = bihrl.MDP.from_grid("..G", discount=1)
    with pytest.raises(ValueError, match=cause):
        bihrl.simulate(mdp, (), ["x0y0"], beta=1, agent=bihrl.Agent(cues=[tmp_path / "cues.csv"]), cues=[1])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"foresight": 0.5}, "this agent has no foresight"),
        ({"laps": 0.5}, "did you mean 'lapse'"),
        ({"agent": bihrl.Agent(cues=["learned"]), "cues": [1]}, "this agent needs learning_rate"),
        ({"agent": bihrl.Agent(cues=["stay"])}, "this agent needs cues"),
        ({"agent": bihrl.Agent(bihrl.LookAhead())}, "needs a depth"),
        ({"agent": bihrl.Agent(bihrl.LookAhead()), "depth": 2.5}, "depth must be a whole number"),
        ({"discount": 0}, r"discount must be in \(0, 1\]"),
    ],
)
def test_a_parameter_that_does_not_suit_the_agent_is_refused(given, cause):
    with pytest.raises(ValueError, match=cause):
        bihrl.simulate(bihrl.MDP.from_grid("..G", discount=1), (), ["x0y0"], beta=1, **given)


@pytest.mark.parametrize("build", [lambda table: bihrl.Agent(cues=table), lambda table: bihrl.LookAhead(2, table)])
def test_a_table_belongs_in_a_list(build, tmp_path):
    for table in [pd.DataFrame({"state": [0], "mine": 1}), tmp_path / "mine.csv"]:
        with pytest.raises(ValueError, match="must be a list"):
            build(table)


def test_a_history_that_was_numbered_apart_came_first():
    mdp = bihrl.MDP.from_grid("...\n..G", discount=0.9)
    walks = bihrl.simulate(mdp, (), ["x0y0"] * 6, beta=0.5, seed=0)
    first_day, second_day = (
        bihrl.read_trajectories(pd.DataFrame(paths_of(some), columns=["path", "actions"]), mdp)
        for some in (walks[:3], walks[3:])
    )
    given = {"beta": 0, "agent": bihrl.Agent(cues=["familiar"]), "cues": [1]}
    found = bihrl.log_likelihood(mdp, (), second_day, history=first_day, **given)
    np.testing.assert_allclose(found, bihrl.log_likelihood(mdp, (), walks, **given)[3:])


@pytest.mark.parametrize("revisit", [[-1, -2], -1])
def test_weights_by_name_may_differ_by_group(revisit):
    mdp = bihrl.MDP.from_grid("...\n..G", discount=0.9)
    walks = bihrl.simulate(mdp, (), ["x0y0"] * 2, beta=0.1, seed=0)
    given = {"beta": 1, "agent": bihrl.Agent(cues=["stay", "revisit"]), "group": [0, 1]}
    found = bihrl.log_likelihood(mdp, (), walks, cues={"stay": [1, 2], "revisit": revisit}, **given)
    table = np.column_stack([[1, 2], np.broadcast_to(revisit, 2)])
    np.testing.assert_allclose(found, bihrl.log_likelihood(mdp, (), walks, cues=table, **given))
