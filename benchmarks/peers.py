"""Flat planning with the "max" backup, on one core, against pymdptoolbox and memo. Set-up and compilation are apart."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import jax
import mdptoolbox.mdp
import numpy as np
from memo import memo
from scipy import sparse

import bihrl
from bihrl.model.agents.compiled import as_solver
from bihrl.model.agents.problem import Problem
from bihrl.model.solvers.fixed_point import FixedPointSolver
from measures import duration, in_turn, keep_to_one_core, print_row, seconds_of

DISCOUNT, RESIDUAL, ROUNDS, N_MOVES = 0.95, 1e-6, 6, 4
PATIENCE = 10  # seconds; a solve that would take longer is timed for one sweep
STATES, MOVES = np.arange(0), np.arange(N_MOVES)  # memo reads a model's domains from the module


def moves_on(side: int) -> np.ndarray:
    """Return the next cell, [cell, move], on an open grid whose last cell absorbs."""
    y, x = np.divmod(np.arange(side * side), side)
    steps = [(0, -1), (1, 0), (0, 1), (-1, 0)]
    ahead = np.stack([np.clip(y + dy, 0, side - 1) * side + np.clip(x + dx, 0, side - 1) for dx, dy in steps], 1)
    ahead[-1] = len(ahead) - 1
    return ahead


def matrices_of(ahead: np.ndarray) -> list[Any]:
    """Return a sparse transition matrix for each move."""
    cells = np.arange(len(ahead))
    return [sparse.csr_matrix((np.ones(len(cells)), (cells, heads)), (len(cells),) * 2) for heads in ahead.T]


def with_bihrl(ahead: np.ndarray, rewards: np.ndarray) -> Callable[[int], np.ndarray]:
    """Return a function that solves one round's world, as `plan` does once it has laid out its tables."""
    ends = np.arange(len(ahead)) == len(ahead) - 1
    moves = sparse.csr_array((np.ones(ahead.size), (np.arange(ahead.size), ahead.ravel())))
    solver = as_solver("max", RESIDUAL, 10_000)
    first = np.zeros(1, np.int64)
    prepared = []
    for reward in rewards:
        problem = Problem(bihrl.MDP.from_arrays(moves, reward, discount=DISCOUNT, terminal=ends), ())
        planner = FixedPointSolver(problem.tables, problem.mdps, solver, first, [np.arange(len(ahead))])
        jobs = planner.jobs(first, np.ones((1, 1)))
        planner.solve(jobs)  # the first call finds the order of the states, which is part of the set-up
        prepared.append((planner, jobs))

    def run(number: int) -> np.ndarray:
        planner, jobs = prepared[number]
        return planner.solve(jobs).values[0]

    return run


def with_toolbox(ahead: np.ndarray, rewards: np.ndarray) -> tuple[Callable[[int], np.ndarray], int]:
    """Return the same for pymdptoolbox's value iteration on sparse matrices, and how many sweeps it takes."""
    with warnings.catch_warnings(action="ignore"):
        prepared = mdptoolbox.mdp.ValueIteration(matrices_of(ahead), rewards[0], DISCOUNT)
    prepared.thresh, prepared.max_iter = RESIDUAL, 10_000

    def run(number: int) -> Any:
        solver = copy.copy(prepared)
        solver.R = tuple(np.ascontiguousarray(rewards[number].T))
        solver.run()
        return solver

    return lambda number: np.array(run(number).V), run(0).iter


@jax.jit
def leads_to(ahead: Any, cell: Any, move: Any, other: Any) -> Any:
    """Return a transition's probability."""
    return 1.0 * (ahead[cell, move] == other)


@jax.jit
def value_at(values: Any, cell: Any) -> Any:
    """Look up a value, for memo."""
    return values[cell]


def with_memo(ahead: np.ndarray, rewards: np.ndarray) -> Callable[[int, int], np.ndarray]:
    """Return the same for memo, with a limit on the sweeps. memo takes the expectation, inside a compiled loop."""
    global STATES
    STATES = np.arange(len(ahead))

    # memo parses this function's source in its own language.
    @memo
    def expected[cell: STATES, move: MOVES](ahead: ..., values: ...):  # noqa: ANN202
        world: knows(cell, move)  # noqa: F821
        world: chooses(other in STATES, wpp=leads_to(ahead, cell, move, other))  # noqa: F821
        return E[value_at(values, world.other)]  # noqa: F821

    @jax.jit
    def iterate(ahead: Any, reward: Any, limit: int) -> Any:
        def sweep(state: Any) -> Any:
            values = (reward + DISCOUNT * expected(ahead, state[0])).max(axis=1)
            return values, abs(values - state[0]).max(), state[2] + 1

        start = jax.numpy.zeros(len(ahead)), np.inf, 0
        return jax.lax.while_loop(lambda state: (state[1] > RESIDUAL) & (state[2] < limit), sweep, start)[0]

    return lambda number, limit=10_000: np.array(iterate(ahead, rewards[number], limit))


def compare_on(side: int) -> None:
    """Each round has its own costs. All must give the same values."""
    ahead, rng = moves_on(side), np.random.default_rng(0)
    rewards = -rng.uniform(0.5, 1, (ROUNDS, len(ahead)))[:, ahead]
    rewards[:, -1] = 0
    ours, (toolbox, sweeps), by_memo = (prepare(ahead, rewards) for prepare in (with_bihrl, with_toolbox, with_memo))
    by_memo(0, 1)
    peers, memo_sweep = {"pymdptoolbox": toolbox}, seconds_of(by_memo, 0, 1)
    if memo_sweep * sweeps < PATIENCE:
        peers["memo"] = by_memo
    for peer in peers.values():
        np.testing.assert_allclose(peer(0), ours(0), atol=2 * RESIDUAL / (1 - DISCOUNT))
    our_times, *theirs = in_turn([ours, *peers.values()], range(ROUNDS))
    others = [f"{name}: {duration(times)}" for name, times in zip(peers, theirs, strict=True)]
    if "memo" not in peers:
        others.append(f"memo: {duration(memo_sweep)} for one of {sweeps} sweeps")
    ratio = f"{np.median(np.min(theirs, axis=0) / our_times):.3g} × as fast"
    print_row(f'flat `"max"` planning, {len(ahead):,} states', duration(our_times), "; ".join(others), ratio, "≥ 10")


if __name__ == "__main__":
    keep_to_one_core()
    jax.config.update("jax_enable_x64", True)
    compare_on(20)
    compare_on(100)
