"""Whole commands, from their start to their last file, with compiled code already cached."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

import bihrl
from measures import duration, print_row, run_process, shared_file


def time_command(label: str, target: str, *arguments: object, folder: str) -> None:
    """Print a row for one run."""
    _, seconds, gigabytes = run_process(
        [sys.executable, "-m", "bihrl", *arguments], cwd=folder, stderr=subprocess.DEVNULL
    )
    print_row(label, duration(seconds), target, f"{gigabytes:.2f} GB")


def main(folder: str) -> None:
    """Print the table, and how far the fit is from the reference posterior."""
    print_row("command", "time", "target", "peak memory")
    print_row(*["---"] * 4)
    run_process([sys.executable, "-m", "bihrl", "demo"], cwd=folder, stderr=subprocess.DEVNULL)
    time_command("`bihrl --help`", "0.5 s", "--help", folder=folder)
    time_command("a second `bihrl demo`", "about 20 s", "demo", "--overwrite", "--seed", 1, folder=folder)
    study, data = shared_file("reference/rides.toml"), shared_file("wikispeedia")
    time_command("`bihrl fit`, five rides", "", "fit", study, "--seed", 1, "--out", folder, folder=folder)
    score = ["wikispeedia", "score", "--options", 150, "--beta", 0.4, "--data", data]
    time_command("`bihrl wikispeedia score`, 150 options", "about 60 s, 2 GB", *score, folder=folder)

    joint = json.loads(shared_file("reference/taxi.json").read_text())["joint"]
    wanted = pd.concat({name: pd.Series(joint[f"{name}_mean"]) for name in ("theta", "omega")})
    table = bihrl.diagnose(bihrl.load_result(Path(folder, "posterior.nc"))).table
    error, undecided = (table["mean"][wanted.index] - wanted).abs().max(), table[table["mean"].between(0.05, 0.95)]
    print(
        f"\nThe fit's largest error is {error:.3f}, its largest R-hat {undecided['r_hat'].max():.3f}, "
        f"and its least ESS {undecided['ess'].min():,.0f}."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
