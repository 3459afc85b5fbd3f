"""One evaluation on the five reference rides, on one core: against the yardstick, and against its `exp` calls alone."""

import runpy
from typing import Any

import numba
import numpy as np
import pymc as pm

import bihrl
from bihrl.model.kernels.lanes import WIDTH, exp, filled, lane, load
from bihrl.model.kernels.solve import empty_solution, solve_menu
from bihrl.model.kernels.tables import Setting
from bihrl.model.observed import observation_of
from measures import in_turn, print_times, shared_file

ROUNDS, THETAS_PER_ROUND = 16, 400
SKILLS, BETA = ["go_x0y0", "go_x4y4"], 0.8


@numba.njit
def exponentiate(arguments: np.ndarray, n_times: int) -> float:
    """Call the kernels' own `exp` on every argument so many times, and do nothing else."""
    total = filled(arguments, 0)
    for count in range(n_times):
        for at in range(0, len(arguments), WIDTH):
            total += exp(load(arguments, at) - 1e-6 * count)
    return lane(total, 0)


@numba.njit
def count_work(world: Any, jobs: Any, setting: Setting, solver: Any) -> tuple[int, int]:
    """Return the entries of the table of choices, and the sweeps over it, of the one solve that serves the rides."""
    ending, menu, _ = solve_menu(world, jobs, 0, setting, solver, empty_solution(world))
    return len(menu.reward), ending.sweeps


def main() -> None:
    """Every round has its own distinct θ, drawn from the prior."""
    yardstick, mdp = runpy.run_path(str(shared_file("yardstick/taxi.py"))), bihrl.taxi.mdp()
    options, rides = bihrl.taxi.options(mdp), bihrl.read_trajectories(shared_file("reference/rides.csv"), mdp)
    prior, rng = np.exp(yardstick["LOG_PRIOR"]), np.random.default_rng(0)
    rounds = yardstick["THETAS"][rng.choice(len(prior), (ROUNDS, THETAS_PER_ROUND), replace=False, p=prior)]

    def model_with(distribution: Any, **settings: Any) -> pm.Model:
        with pm.Model(coords=bihrl.coords(mdp, options)) as model:
            theta = distribution("theta", dims="feature", **settings)
            bihrl.HierarchicalPlanner("rides", mdp, options, theta=theta, omega=SKILLS, beta=BETA, observed=rides)
        return model

    sets, reals = model_with(bihrl.Subset, max_size=5, uniform_over="size"), model_with(pm.Normal)
    logp, value = sets.compile_logp(), reals.compile_logp()
    with_gradient = reals.compile_fn([reals.logp(), reals.dlogp()], inputs=reals.value_vars)
    seen, omega = observation_of(sets["rides"]), np.isin([own.name for own in options], SKILLS).astype(float)
    work = {
        thetas.tobytes(): np.mean(
            [
                count_work(seen.tasks.world, seen.jobs, Setting(own, omega, BETA, 0.0, 0.0), seen.solver)
                for own in thetas
            ],
            axis=0,
        ).astype(int)
        for thetas in rounds
    }
    theirs = []

    def exp_alone(thetas: np.ndarray) -> None:
        entries, sweeps = work[thetas.tobytes()]
        exponentiate(-rng.random(entries), sweeps * len(thetas))

    compiled, batched, alone, values, gradients, _ = (
        in_turn(
            [
                lambda thetas: [logp({"theta": own}) for own in thetas.astype(np.int64)],
                lambda thetas: bihrl.log_likelihood(mdp, options, rides, theta=thetas, omega=SKILLS, beta=BETA),
                exp_alone,
                lambda thetas: [value({"theta": own}) for own in thetas],
                lambda thetas: [with_gradient({"theta": own}) for own in thetas],
                lambda thetas: theirs.append(yardstick["seconds_per_evaluation"](thetas)),
            ],
            rounds,
        )
        / THETAS_PER_ROUND
    )
    print_times("compiled `model.logp`, five rides", compiled, "yardstick", theirs[1:], "≤ 0.5")
    print_times("batched `log_likelihood`, for each θ", batched, "yardstick", theirs[1:], "≤ 0.2")
    calls = np.mean([entries * sweeps for entries, sweeps in work.values()])
    print_times("the same", batched, f"its {calls:,.0f} `exp` calls alone", alone)
    print_times("value and gradient, 25 features", gradients, "value", values, "≤ 4")


if __name__ == "__main__":
    main()
