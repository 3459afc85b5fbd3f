"""One evaluation on the five reference rides, on one core, against the yardstick; a backup against its `exp` calls."""

import runpy
from typing import Any

import numba
import numpy as np
import pymc as pm

import bihrl
from bihrl.model.distributions.observations import only_planner
from bihrl.model.kernels.simd.elementary import exp
from bihrl.model.kernels.simd.lanes import WIDTH, filled, lane, load
from bihrl.model.solvers.choices import job_at
from bihrl.model.solvers.state_lanes.backup import back_up, room_for_sweep, sweep_in
from bihrl.model.solvers.state_lanes.choice_table import choice_table_of, price_choices
from measures import in_turn, keep_to_one_core, print_times, shared_file

ROUNDS, THETAS_PER_ROUND, BACKUPS_PER_THETA = 16, 400, 50
SKILLS, BETA = ["go_x0y0", "go_x4y4"], 0.8


@numba.njit(fastmath={"contract"})
def exponentiate(arguments: np.ndarray, n_times: int) -> float:
    """Call the kernels' own `exp` on every argument so many times, and do nothing else."""
    total = filled(arguments, 0)
    for count in range(n_times):
        for at in range(0, len(arguments), WIDTH):
            total += exp(load(arguments, at) - 1e-6 * count)
    return lane(total, 0)


@numba.njit
def repeat_backup(tables: Any, jobs: Any, region: np.ndarray, workspace: Any, backup: int, n_times: int) -> int:
    """Back up one job's values so many times; return the number of choices in a backup."""
    job = job_at(tables.content, jobs, np.int64(0))
    table = choice_table_of(tables, jobs, np.int64(0), np.int64(0), region, workspace)
    price_choices(job, table)
    _back_up_often(table, job.beta, backup, sweep_in(room_for_sweep(table), table), n_times)
    return len(table.reward)


@numba.njit(_nrt=False, fastmath={"contract"}, error_model="numpy")
def _back_up_often(table: Any, beta: float, backup: int, sweep: Any, n_times: int) -> None:
    for _ in range(n_times):
        back_up(table, beta, backup, sweep)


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
    design = only_planner(sets, "the benchmark").design
    planner = design.planner
    theirs = []

    def backups(thetas: np.ndarray) -> int:
        settings = design.agent.settings({"theta": thetas[0], "omega": SKILLS, "beta": BETA})
        jobs = design.jobs(np.zeros(1, np.int64), settings)
        n_times = BACKUPS_PER_THETA * len(thetas)
        return repeat_backup(
            planner.packed,
            jobs,
            planner._regions.of(planner._regions.keys(jobs.stratum))[0],
            planner._workspace(jobs),
            planner.solver.backup,
            n_times,
        )

    logits = -rng.random(backups(rounds[0]))
    compiled, batched, backed_up, alone, values, gradients, _ = (
        in_turn(
            [
                lambda thetas: [logp({"theta": theta}) for theta in thetas.astype(np.int64)],
                lambda thetas: bihrl.log_likelihood(mdp, options, rides, theta=thetas, omega=SKILLS, beta=BETA),
                backups,
                lambda thetas: exponentiate(logits, BACKUPS_PER_THETA * len(thetas)),
                lambda thetas: [value({"theta": theta}) for theta in thetas],
                lambda thetas: [with_gradient({"theta": theta}) for theta in thetas],
                lambda thetas: theirs.append(yardstick["seconds_per_evaluation"](thetas)),
            ],
            rounds,
        )
        / THETAS_PER_ROUND
    )
    print_times("compiled `model.logp`, five rides", compiled, "yardstick", theirs[1:], "≤ 0.5")
    print_times("batched `log_likelihood`, for each θ", batched, "yardstick", theirs[1:], "≤ 0.2")
    backed_up, alone = backed_up / BACKUPS_PER_THETA, alone / BACKUPS_PER_THETA
    print_times(f"one backup of their {len(logits):,} choices", backed_up, "its `exp` calls alone", alone)
    print_times("value and gradient, 25 features", gradients, "value", values, "≤ 4")


if __name__ == "__main__":
    keep_to_one_core()
    main()
