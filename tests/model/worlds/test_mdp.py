import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import bihrl
from bihrl import MDP
from worlds import deterministic, random_world


def arrays(**changes):
    """Three named states and two named actions; each change is (index, value) in that array."""
    world = deterministic([[0, 1], [0, 2]], [[-1, -1], [-1, 5]], 0.9)
    given = {"transitions": world.transitions, "reward": world.reward, "features": np.ones((3, 2, 1))}
    for name, (index, value) in changes.items():
        given[name][index] = value
    return given | {"terminal": world.terminal, "discount": 0.9, "states": "abc", "actions": ["left", "right"]}


def q_of(mdp):
    return bihrl.plan(mdp, beta=1, theta=np.linspace(1, 2, len(mdp.feature_names))).q


@pytest.mark.parametrize("flat", [False, True])
def test_sparse_arrays_give_the_same_world_as_dense_ones(flat):
    world = random_world(np.random.default_rng(0))
    transitions, features = (
        sparse.csr_matrix(array.reshape(12, -1)) if flat else sparse.coo_array(array)
        for array in (world.transitions, world.features)
    )
    mdp = MDP.from_arrays(
        transitions, sparse.csr_array(world.reward), discount=0.9, features=features, terminal=world.terminal
    )
    assert_allclose(q_of(mdp), q_of(world.mdp()))


def test_rewards_and_features_of_the_next_state_enter_as_expectations():
    rng = np.random.default_rng(0)
    world, reward, features = random_world(rng), rng.normal(size=(4, 3, 4)), rng.normal(size=(4, 3, 4, 2))
    expectations = {
        "reward": np.einsum("sat,sat->sa", world.transitions, reward),
        "features": np.einsum("sat,satf->saf", world.transitions, features),
    }
    assert_allclose(
        q_of(world._replace(reward=reward, features=features).mdp()), q_of(world._replace(**expectations).mdp())
    )


def test_what_cannot_happen_may_hold_anything():
    given = arrays(transitions=((0, 0), 0), reward=(([0, 2], 0), np.nan), features=(2, np.inf))
    assert np.isfinite(bihrl.plan(MDP.from_arrays(**given), beta=1).values).all()


def test_a_world_keeps_no_hold_on_the_callers_arrays():
    given = arrays()
    mdp, before = MDP.from_arrays(**given), q_of(MDP.from_arrays(**given))
    given["reward"][:], given["transitions"][:], given["terminal"][:] = 7, 0, False
    assert_allclose(q_of(mdp), before)


def test_a_copy_with_another_discount():
    mdp = MDP.from_arrays(**arrays())
    assert bihrl.plan(mdp.with_discount(0.5), beta=1, backup="max").values == pytest.approx([1.5, 5, 0])
    assert bihrl.plan(mdp, beta=1, backup="max").values == pytest.approx([3.5, 5, 0])


def test_tuples_can_be_labels():
    mdp = MDP.from_arrays(**arrays() | {"states": [(0, 0), (0, 1), (1, 1)], "feature_names": [("cell", 1)]})
    assert bihrl.plan(mdp, beta=1).q.state.values.tolist() == [(0, 0), (0, 1), (1, 1)]
    assert bihrl.log_likelihood(mdp, (), [bihrl.Trajectory([(0, 0), (0, 1)])], beta=0) == pytest.approx(np.log(0.5))
    assert bihrl.coords(mdp)["feature"] == ["('cell', 1)"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (arrays() | {"transitions": np.ones((3, 3, 2))}, r"axis 2 has length 2; .*transpose\(0, 2, 1\)"),
        (arrays() | {"transitions": np.ones((2, 3, 3))}, r"transitions.transpose\(1, 0, 2\)"),
        (arrays() | {"transitions": np.eye(3)}, r"axes \[state, action, next state\]"),
        (arrays(transitions=((1, 0, 0), 0.9)), "state 'b', action 'left' sum to 0.9"),
        (arrays(transitions=((1, 0), [1.5, -0.5, 0])), "state 'b', action 'left' hold -0.5"),
        (arrays(transitions=((0, 1, 1), np.nan)), "state 'a', action 'right' hold nan"),
        (arrays(reward=((1, 1), np.nan)), "reward for state 'b', action 'right' is nan"),
        (arrays(features=((1, 0), np.inf)), "features for state 'b', action 'left'"),
        (arrays() | {"reward": np.ones((2, 3))}, r"reward must have the axes \[state, action\]"),
        (arrays() | {"features": np.ones((3, 2))}, r"features must have the axes \[state, action, feature\]"),
        (arrays() | {"terminal": [2]}, "terminal must be a boolean array"),
        (arrays() | {"states": "aab"}, "'a' occurs more than once in states"),
        (arrays() | {"actions": ["left"]}, "actions has 1 labels, but the arrays have 2"),
        (arrays() | {"discount": 0}, r"discount must be a number in \(0, 1\]"),
        (arrays() | {"discount": np.nan}, r"discount must be a number in \(0, 1\]"),
    ],
)
def test_bad_arrays_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        MDP.from_arrays(**given)
