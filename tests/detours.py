"""Grids on which a detour may be a reward or a skill, with enough walks to put the two explanations far apart."""

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import softmax

import bihrl
from oracles import binary_vectors

BETA = 1.5
P_REWARD, P_OPTION = 0.3, 0.3


def room(side, rewarded, subgoals):
    """An open grid whose goal is the far corner, with a feature or an option for some cells."""
    mdp = bihrl.MDP.from_grid(("." * side + "\n") * (side - 1) + "." * (side - 1) + "G", discount=0.95, goal_reward=10)
    options = [bihrl.Option.go_to(f"go_{cell}", cell) for cell in subgoals]
    return mdp.with_state_features({cell: [cell] for cell in rewarded}), options


def shared_cells(rng, side=5, n_rewards=4, n_options=6):
    """A room whose rewards and options lie on the same cells, as far as their numbers allow."""
    cells = rng.permutation([f"x{x}y{y}" for y in range(side) for x in range(side)][:-1]).tolist()
    return room(side, cells[:n_rewards], cells[:n_options])


def walks_in(world, rng, count=300, **truth):
    starts = rng.choice(["x0y0", "x1y0", "x0y1"], count).tolist()
    return bihrl.simulate(*world, starts, **truth, beta=BETA, horizon=30, seed=rng)


def bernoulli_model(world, walks):
    with pm.Model(coords=bihrl.coords(*world)) as model:
        theta, omega = pm.Bernoulli("theta", P_REWARD, dims="feature"), pm.Bernoulli("omega", P_OPTION, dims="option")
        bihrl.HierarchicalPlanner("walks", *world, theta=theta, omega=omega, beta=BETA, observed=walks)
    return model


def enumerated_means(world, walks):
    """The posterior means of `bernoulli_model`, θ's and then ω's."""
    thetas, omegas = (binary_vectors(len(bihrl.coords(*world)[dim])) for dim in ("feature", "option"))
    scores = bihrl.log_likelihood(*world, walks, theta=thetas[:, None], omega=omegas, beta=BETA).sum(-1)
    log_prior = np.add.outer(
        stats.bernoulli(P_REWARD).logpmf(thetas).sum(1), stats.bernoulli(P_OPTION).logpmf(omegas).sum(1)
    )
    joint = softmax(scores + log_prior)
    return np.concatenate([joint.sum(1) @ thetas, joint.sum(0) @ omegas])
