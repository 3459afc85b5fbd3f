from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

import bihrl
import oracles
from worlds import BACKUPS, as_options, random_case, small_problem

N_DRAWS = 20_000


def assert_frequencies_agree(counts, probabilities):
    assert counts.keys() <= probabilities.keys()
    observed, expected = np.array([(counts[key], N_DRAWS * p) for key, p in probabilities.items()]).T
    rare = expected < max(10, expected.min() + 1)  # pooled, as the χ² approximation needs
    pooled = [[*column[~rare], column[rare].sum()] for column in (observed, expected)]
    assert chisquare(*pooled).pvalue > 1e-4


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("seed", range(3))
def test_frequencies_agree_with_the_likelihood_and_with_procedure_1(seed, backup):
    world, skills, setting = random_case(seed)
    mdp, options, histories = world.mdp(), as_options(skills), oracles.histories(world, 0, 3)
    drawn = bihrl.simulate(mdp, options, [0] * N_DRAWS, **setting, backup=backup, horizon=3, seed=seed)

    scores = bihrl.log_likelihood(mdp, options, [bihrl.Trajectory(*own) for own in histories], **setting, backup=backup)
    by_history = dict(zip(histories, np.exp(scores), strict=True))
    assert_frequencies_agree(Counter((own.states, own.actions) for own in drawn), by_history)

    *_, policy = oracles.solve(world, skills, **setting, backup=backup)
    by_segmentation = Counter()
    for history in histories:
        by_segmentation.update(oracles.segmentations(world, skills, policy, *history))
    assert_frequencies_agree(Counter(own.segments for own in drawn), by_segmentation)


def test_a_seed_repeats_the_draws():
    mdp, options, _ = small_problem()
    first, again, other = (bihrl.simulate(mdp, options, [0] * 9, beta=1, horizon=9, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_each_group_follows_its_own_parameters_and_order_is_kept(taxi, skills):
    starts = [bihrl.Trajectory(["x2y3_R_B"], id=f"ride{n}", subject=n % 2) for n in range(40)]
    omega = [np.ones(16), np.zeros(16)]
    drawn = bihrl.simulate(taxi, skills, starts, beta=1, omega=omega, group=[own.subject for own in starts], seed=0)
    assert [(own.id, own.subject) for own in drawn] == [(own.id, own.subject) for own in starts]
    assert {own.subject for own in drawn if any(segment.option for segment in own.segments)} == {0}
    assert all(own.states[-1] == "done" and not own.cut for own in drawn)


def test_a_driver_who_never_finishes_is_cut_at_the_horizon_and_it_says_so(taxi, skills):
    with pytest.warns(UserWarning, match="1 of 1 trajectories .* cut at the horizon of 1000"):
        [ride] = bihrl.simulate(taxi, skills, ["x2y3_R_B"], beta=0.8, backup="logsumexp", seed=0)
    assert ride.cut
    assert len(ride.actions) == 1000
    assert "cut at the horizon" in repr(ride)


def test_a_start_that_is_terminal_gives_no_steps(taxi):
    [ride] = bihrl.simulate(taxi, (), ["done"], beta=1)
    assert (ride.states, ride.actions, ride.segments, ride.cut) == (("done",), (), (), False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"starts": "x2y3_R_B"}, r"try \['x2y3_R_B'\]"),
        ({"starts": ["nowhere"]}, "unknown state 'nowhere'"),
        ({"horizon": -1}, "horizon must be a whole number"),
        ({"horizon": 10**12}, "pass the limit"),
        ({"max_sweeps": 3}, "did not converge"),
    ],
)
def test_bad_arguments_are_named(taxi, arguments, message):
    with pytest.raises(ValueError, match=message):
        bihrl.simulate(taxi, (), **{"starts": ["x2y3_R_B"], "beta": 1} | arguments)
