"""Grids on which a detour may be a reward or a skill, with enough walks to put the two explanations far apart."""

import pymc as pm

import bihrl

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
