"""`bihrl demo`: rides of a known driver, explained with and without options."""

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from bihrl._cli.outputs import POSTERIOR, REPORT, claim_folder, write_results
from bihrl._study.study import Study
from bihrl.analysis.diagnostics.convergence import diagnose
from bihrl.analysis.experiments.taxi import world as taxi
from bihrl.analysis.experiments.taxi.maps import plot_comparison
from bihrl.analysis.report.sections import Picture
from bihrl.analysis.report.summary import summarise
from bihrl.analysis.results.exports import write_trajectories
from bihrl.analysis.results.files import save_result
from bihrl.analysis.results.marginals import marginals
from bihrl.model.agents.acting.simulation import SimulatedTrajectory, simulate
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.runtime.whole_files import write_whole
from bihrl.model.worlds.sources.grid import cell_name

_RIDES = "rides.csv"
_STUDY = "study.toml"
_FLAT_STUDY = "flat.toml"
_FLAT_POSTERIOR = "flat.nc"
# The paper's driver, who has no free cell.
_SKILLS = ("go_x0y0", "go_x4y4")
_BETA = 0.8
# The skills end beside the stands R and B, so rides between those are where they show.
_FARES = ("R_B", "B_R")
_N_RIDES = 40
_STUDY_TEXT = """\
trajectories = "{rides}"

[world]
builtin = "taxi"
discount = 0.99

[priors]
theta = {{ dist = "Subset", max_size = 5, uniform_over = "size" }}
omega = {omega}
beta = {beta}

[sampler]
draws = 500
seed = {seed}
"""


def run_demo(folder: Path, seed: int, say: Callable[[str], None], *, overwrite: bool) -> None:
    """Simulate rides, fit BIHRL and flat BIRL to them through study files, and write it all into `folder`."""
    inputs = (_RIDES, _STUDY, _FLAT_STUDY)
    claim_folder(folder, [POSTERIOR, REPORT, _FLAT_POSTERIOR, *inputs], overwrite=overwrite)
    with tempfile.TemporaryDirectory() as name:
        drafts = Path(name)
        say(f"Simulating {_N_RIDES} rides of a driver who has no free cell, and the skills {' and '.join(_SKILLS)}.")
        write_trajectories(_simulate_rides(seed), drafts / _RIDES)
        for study, omega in [(_STUDY, '{ dist = "Subset", max_size = 3 }'), (_FLAT_STUDY, "[]")]:
            (drafts / study).write_text(_STUDY_TEXT.format(rides=_RIDES, omega=omega, beta=_BETA, seed=seed))
        say("Fitting flat BIRL, which assumes that the driver has no skills.")
        flat = Study(drafts / _FLAT_STUDY).fit(seed)
        say("Fitting BIHRL, which infers them.")
        idata = Study(drafts / _STUDY).fit(seed)
        for name in inputs:
            write_whole(folder / name, partial(shutil.copyfile, drafts / name), overwrite=overwrite)
    save_result(flat, folder / _FLAT_POSTERIOR, overwrite=overwrite)
    finding = (
        f"The probability of the true reward, no free cell, is {_p_no_free_cell(idata):.2f} under BIHRL and "
        f"{_p_no_free_cell(flat):.2f} under flat BIRL."
    )
    flat_diagnosis = diagnose(flat)
    if not flat_diagnosis.converged:
        finding += f" The flat fit's verdict: {flat_diagnosis}"
    write_results(idata, folder, [_comparison(idata, flat, finding)], overwrite=overwrite)
    say(f"\n{summarise(idata)}\n\n{finding}")


def _simulate_rides(seed: int) -> list[SimulatedTrajectory]:
    mdp = taxi.mdp()
    rng = np.random.default_rng(seed)
    cells = [cell_name(*taxi.CELLS[index]) for index in rng.integers(len(taxi.CELLS), size=_N_RIDES)]
    starts = [f"{cell}_{_FARES[ride % len(_FARES)]}" for ride, cell in enumerate(cells)]
    named = [Trajectory([start], id=f"ride{number}") for number, start in enumerate(starts, start=1)]
    return simulate(mdp, taxi.options(mdp), named, beta=_BETA, omega=dict.fromkeys(_SKILLS, 1), seed=rng)


def _p_no_free_cell(idata: xr.DataTree) -> float:
    return float((idata["posterior"]["theta"].sum("feature") == 0).mean())


def _comparison(idata: xr.DataTree, flat: xr.DataTree, finding: str) -> Picture:
    theta, omega = (marginals(idata).loc[name, "mean"] for name in ("theta", "omega"))
    figure = plot_comparison(
        {
            "Truth": {"feature": 0 * theta, "option": pd.Series(omega.index.isin(_SKILLS), omega.index, float)},
            "Flat BIRL": {"feature": marginals(flat).loc["theta", "mean"], "option": omega[:0]},
            "BIHRL": {"feature": theta, "option": omega},
        }
    )
    caption = (
        "A skill that ends beside a stand takes the driver out of the way. Flat BIRL assumes no skills, so it can "
        f"explain such a detour only by cells that are free to enter. {finding}"
    )
    return Picture.of(figure, "Why options matter", caption)
