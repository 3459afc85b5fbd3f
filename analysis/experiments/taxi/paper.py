"""The paper's taxi experiments, for one driver's five rides and for many simulated drivers."""

from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import permutations, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure
from scipy.special import softmax

from bihrl.analysis.experiments.taxi import world as taxi
from bihrl.analysis.experiments.taxi.maps import plot_over_candidates
from bihrl.inference.exact.enumeration import MAX_POINTS, score_prior
from bihrl.inference.mcmc.chains import Sampler
from bihrl.inference.objective.density import Likelihood, likelihoods_of
from bihrl.model.agents.acting.simulation import simulate
from bihrl.model.agents.agent import coords
from bihrl.model.data.files import read_trajectories
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.distributions.hierarchical_planner import HierarchicalPlanner
from bihrl.model.distributions.subset import Subset
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.sources.grid import cell_name

FIGURES = ("figure1.png", "figure2.png", "figure5.png")
VALUES = "values.csv"
SKILLS = ("go_x0y0", "go_x4y4")
BETA = 0.8
N_RIDES = 5
MOST_FREE_CELLS = 5
BETAS = (0.1, 0.3, 0.5, 0.8, 1.2, 1.6, 2.0)
_DRAWS_OF_FIRST, _DRAWS_OF_OTHERS = 4000, 400
_COLOURS = {"BIHRL": "#2166ac", "BIRL": "#e66101"}
# Figure 2's are those of the authors' plotting code. For Figure 5 the text gives 0.55, and under 0.03 for BIRL.
_PAPER: dict[tuple[int, str], dict[Any, float]] = {
    (2, "BIHRL"): dict(enumerate([0.10892, 0.08872, 0.187, 0.2136, 0.2189], start=1)),
    (2, "BIRL"): dict(enumerate([0.0679, 0.032, 0.0354, 0.045, 0.0169], start=1)),
    (5, "BIHRL"): {BETA: 0.55},
    (5, "BIRL"): {BETA: 0.03},
}


def read_rides(path: Path) -> Sequence[Trajectory]:
    """Read one driver's rides."""
    rides = read_trajectories(path, taxi.mdp())
    if len(rides) != N_RIDES:
        raise InputError(f"{path} has {len(rides)} rides, and the paper's figures are for {N_RIDES}")
    return rides


def reproduce(
    rides: Sequence[Trajectory] | None, n_drivers: int, seed: int, executor: Executor | None
) -> tuple[dict[str, Figure], pd.DataFrame]:
    """Return the figures by file name, and their numbers: the probability of the true reward, no free cell."""
    rng = np.random.default_rng(seed)
    fares = [*map("_".join, permutations(taxi.STANDS, 2))]
    drivers = [_drive(rng.choice(fares, N_RIDES), rng) for _ in range(1 + n_drivers)]
    drivers[0] = rides or drivers[0]
    curves = {(2, name): _by_rides(name, drivers, executor) for name in _COLOURS}
    curves |= {(5, name): _by_beta(name, drivers, rng, executor) for name in _COLOURS}
    rows = []
    for (figure, name), table in curves.items():
        xs = range(1, N_RIDES + 1) if figure == 2 else BETAS
        for x, (first, *others) in zip(xs, table.T, strict=True):
            paper = _PAPER[figure, name].get(x, np.nan)
            rows.append((figure, name, x, paper, first, np.mean(others), *np.quantile(others, [0.1, 0.9])))
    values = pd.DataFrame(
        rows, columns=["figure", "model", "x", "paper", "ours", "drivers_mean", "drivers_q10", "drivers_q90"]
    )
    figures = [
        plot_over_candidates([ride.states for ride in _drive(["R_B", "R_G"], rng)]),
        _plot(values[values["figure"] == 2], "rides seen, with the options known", n_drivers),
        _plot(values[values["figure"] == 5], f"β assumed, with the options unknown; the driver's is {BETA}", n_drivers),
    ]
    return dict(zip(FIGURES, figures, strict=True)), values


def _drive(fares: Any, rng: np.random.Generator) -> Sequence[Trajectory]:
    mdp = taxi.mdp()
    cells = [taxi.CELLS[rng.choice(len(taxi.CELLS))] for _ in fares]
    starts = [f"{cell_name(*cell)}_{fare}" for cell, fare in zip(cells, fares, strict=True)]
    return simulate(mdp, taxi.options(mdp), starts, beta=BETA, omega=SKILLS, seed=rng)


def _model(rides: Sequence[Trajectory], omega: Any, beta: float) -> pm.Model:
    """Build the paper's model. With no `omega`, the options are inferred."""
    mdp = taxi.mdp()
    options = taxi.options(mdp)
    with pm.Model(coords=coords(mdp, options)) as model:
        theta = Subset("theta", max_size=MOST_FREE_CELLS, uniform_over="size", dims="feature")
        omega = Subset("omega", max_size=3, dims="option") if omega is None else omega
        HierarchicalPlanner("rides", mdp, options, theta=theta, omega=omega, beta=beta, observed=rides)
    return model


def _by_rides(name: str, drivers: list[Sequence[Trajectory]], executor: Executor | None) -> Floats:
    """Return the exact probability [driver, rides seen]. One plan for each θ serves all the drivers."""
    model = _model([ride for rides in drivers for ride in rides], SKILLS if name == "BIHRL" else {}, BETA)
    points, terms = score_prior(model, True, MAX_POINTS, executor, True)
    log_joint = terms[:, 0, None, None] + terms[:, 1:].reshape(len(terms), -1, N_RIDES).cumsum(axis=-1)
    no_free_cell = points["theta"].to_numpy().sum(axis=1).argmin()
    return softmax(log_joint, axis=0)[no_free_cell]


def _by_beta(
    name: str, drivers: list[Sequence[Trajectory]], rng: np.random.Generator, executor: Executor | None
) -> Floats:
    """Return the sampled probability [driver, β]."""
    omega: Any = None if name == "BIHRL" else {}
    samplers = [Sampler(_model(drivers[0], omega, beta)) for beta in BETAS]
    scorers = [likelihoods_of(_model(rides, omega, BETA))[0].scorer for rides in drivers]
    cases = list(product(range(len(drivers)), range(len(BETAS))))
    pieces = list(zip(cases, rng.spawn(len(cases)), strict=True))
    found = run_pieces(_sample_once, (samplers, scorers), pieces, executor=executor, progress=f"Sampling {name}")
    return np.reshape(found, (len(drivers), -1))


def _sample_once(
    shared: tuple[list[Sampler], list[Scorer]], piece: tuple[tuple[int, int], np.random.Generator]
) -> float:
    samplers, scorers = shared
    (driver, beta), rng = piece
    draws = _DRAWS_OF_OTHERS if driver else _DRAWS_OF_FIRST
    chain = samplers[beta].chain([Likelihood(scorers[driver])], draws, 50, rng)
    return float((~chain.values["theta"].any(axis=1)).mean())


def _plot(values: pd.DataFrame, axis: str, n_drivers: int) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    one, many = figure.subplots(1, 2, sharey=True)
    for name, colour in _COLOURS.items():
        curve = values[values["model"] == name]
        bound = ": less than this" if (curve["figure"].iloc[0], name) == (5, "BIRL") else ""
        one.plot(curve["x"], curve["ours"], "o-", color=colour, label=name)
        one.plot(curve["x"], curve["paper"], "x:", color=colour, markersize=8, label=f"{name} in the paper{bound}")
        many.plot(curve["x"], curve["drivers_mean"], "o-", color=colour)
        many.fill_between(curve["x"], curve["drivers_q10"], curve["drivers_q90"], color=colour, alpha=0.15, linewidth=0)
    one.set(title="One driver's five rides", ylabel="P(the true reward)", ylim=(0, None))
    many.set(title=f"{n_drivers} simulated drivers: mean and middle 80%")
    for panel in (one, many):
        panel.set(xlabel=axis, xticks=values["x"].unique())
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure
