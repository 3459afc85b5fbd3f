"""Run `bihrl fit` on the reference study with five seeds: its error, its diagnostics, its time and its memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from shared_files import shared_file

import bihrl

SEEDS = range(1, 6)


def peak_megabytes(process: subprocess.Popen[bytes]) -> float:
    """Wait for the fit, and return the most that it and its workers held at once. Needs Linux's /proc."""
    peak = 0
    while process.poll() is None:
        try:
            workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            pages = [int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in [process.pid, *workers]]
            peak = max(peak, sum(pages))
        except OSError:  # a worker has just ended
            pass
        time.sleep(0.2)
    return peak * os.sysconf("SC_PAGE_SIZE") / 1e6


def main() -> None:
    """Print a row for each seed."""
    study, joint = (
        shared_file("reference/rides.toml"),
        json.loads(shared_file("reference/taxi.json").read_text())["joint"],
    )
    wanted = pd.concat({name: pd.Series(joint[f"{name}_mean"]) for name in ("theta", "omega")})
    print("seed  largest error  largest R-hat  least ESS  seconds  peak MB")
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "bihrl", "fit", str(study), "--seed", str(seed), "--out", folder]
            start = time.perf_counter()
            megabytes = peak_megabytes(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
            seconds = time.perf_counter() - start
            table = bihrl.diagnose(bihrl.load_result(Path(folder, "posterior.nc"))).table
        error, undecided = (table["mean"][wanted.index] - wanted).abs().max(), table[table["mean"].between(0.05, 0.95)]
        print(
            f"{seed:4}  {error:13.3f}  {undecided['r_hat'].max():13.3f}  {undecided['ess'].min():9.0f}  "
            f"{seconds:7.0f}  {megabytes:7.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
