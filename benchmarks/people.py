"""The examples on real people: each fold held out in turn, and the Tower of London's speed beside its yardstick.

The yardstick needs JAX, which `benchmarks/peers.txt` installs.
"""

import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pymc as pm

import bihrl
from bihrl._study import Study
from bihrl._study.hypotheses import hypotheses_of
from measures import duration, keep_to_one_core, print_row, run_process, seconds_of, shared_file

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
FOLDS = (1, 2, 3)
REFERENCE = {"beta": 2.0, "omega": np.full(3, 1.5), "heuristic": np.array([-2, 0.1, 0.2, -0.5])}
REFERENCE |= {"foresight": 0.7, "cues": np.array([-2.5, 0.2]), "lapse": 0.01}

POOLED = 'per = "subject", mu = { dist = "Normal" }, sigma = { dist = "HalfNormal", sigma = 0.5 }'
TWO_KINDS = """kinds = 2
beta = { dist = "LogNormal", per = "kind" }
foresight = { dist = "Beta", alpha = 2, beta = 2, per = "kind" }"""
OWN_VALUES = f"""beta = {{ dist = "LogNormal", {POOLED} }}
foresight = {{ dist = "LogitNormal", {POOLED} }}"""
DIFFERENCES = {"two_kinds": (TWO_KINDS, 30, 50), "subjects": (OWN_VALUES, 100, 1200)}  # the priors, tune and draws


def study_of(name: str, folder: Path, fold: int = 1, sampler: str = 'method = "laplace"') -> Study:
    """Copy an example beside its data, with any fold held out, and with another table for the sampler."""
    for path in [*shared_file(name).iterdir(), *(EXAMPLES / name).iterdir()]:
        if path.is_file():
            shutil.copyfile(path, folder / path.name)
    path = folder / "study.toml"
    text = path.read_text(encoding="utf-8").replace("fold = 1", f"fold = {fold}")
    return Study(path, re.sub(r"\[sampler\][^\[]*", f"[sampler]\n{sampler}\n\n", text))


def gain_per_step(gains: np.ndarray, subject: np.ndarray, n_steps: int) -> str:
    """Write the gain in held-out log-likelihood for each step, with a standard error over people."""
    by_person = np.bincount(np.unique(subject, return_inverse=True)[1], gains) / n_steps
    return f"{by_person.sum():.4f} ± {by_person.std(ddof=1) * np.sqrt(len(by_person)):.4f}"


def folds(name: str, folder: Path) -> None:
    """Print the held-out loss of the study and its hypotheses, and each one's lag with a standard error over people."""
    scores, subject, length = {}, [], []
    for fold in FOLDS:
        study = study_of(name, folder, fold)
        for label, each in ({"study": study} | hypotheses_of(study)).items():
            idata = each.fit(0)
            if not (diagnosis := bihrl.diagnose(idata)).converged:
                print(f"{name}, {label}, fold {fold}: {diagnosis}", file=sys.stderr)
            scores.setdefault(label, []).append(idata["held_out"]["elpd"].to_numpy())
        subject.append(idata["held_out"]["subject"].to_numpy())
        length.append(int(idata["held_out"].attrs["steps"]))
    print_row(name, *(f"fold {fold}" for fold in FOLDS), "all", "behind the study")
    for label, by_fold in scores.items():
        losses = [-elpd.sum() / steps for elpd, steps in zip(by_fold, length, strict=True)]
        whole = -np.concatenate(by_fold).sum() / sum(length)
        lags = np.concatenate(scores["study"]) - np.concatenate(by_fold)
        lag = gain_per_step(lags, np.concatenate(subject), sum(length))
        print_row(label, *(f"{loss:.4f}" for loss in [*losses, whole]), lag)


def differences(name: str, folder: Path) -> None:
    """Let the Tower's people differ in β and foresight, and print what that gains on the goals of fold 1."""
    priors, tune, draws = DIFFERENCES[name]
    alike = study_of("tower", folder, sampler=f'method = "hmc"\nchains = 2\ntune = {tune}\ndraws = {draws}')
    text = re.sub(r"(?m)^(beta|foresight) = .*\n", "", alike.text).replace("[priors]", f"[priors]\n{priors}")
    started = time.perf_counter()
    idata = Study(alike.path, text).fit(0)
    seconds, diagnosis, held_out = time.perf_counter() - started, bihrl.diagnose(idata), idata["held_out"]
    gains = held_out["elpd"] - study_of("tower", folder).fit(0)["held_out"]["elpd"]
    gain = gain_per_step(gains.to_numpy(), held_out["subject"].to_numpy(), held_out.attrs["steps"])
    print(f"In {seconds:.0f} s, a gain of {gain} a move.")
    print(diagnosis, diagnosis.table.groupby(level=0).head(2).to_string(), sep="\n")


def seconds_of_gradient(planner: dict[str, object], point: dict[str, object]) -> float:
    """Time the model's compiled value and gradient, at points that it has not seen."""
    with pm.Model() as model:
        bihrl.HierarchicalPlanner(
            "moves", **planner, **{name: pm.Flat(name, shape=np.shape(at)) for name, at in point.items()}
        )
    function = model.compile_fn([model.logp(), model.dlogp()], inputs=model.value_vars)
    points = [{name: np.asarray(at * (1 - 1e-9 * step)) for name, at in point.items()} for step in range(22)]
    return float(np.median([seconds_of(function, each) for each in points][1:]))


def speed(folder: Path) -> None:
    """Time the reference agent on all moves, and a learner on ten times as many steps as on once."""
    study = study_of("tower", folder)
    trials = [*study.trajectories, *study.trajectories.held_out]
    mdp, options = study.worlds_for(trials)
    agent = bihrl.Agent(bihrl.LookAhead(7, [folder / "heuristic.csv"]), [folder / "cues.csv", "revisit"])
    planner = {"mdp": mdp, "options": options, "agent": agent, "backup": "max", "observed": trials}
    ours = seconds_of_gradient(planner, REFERENCE)
    output, _, _ = run_process([sys.executable, shared_file("yardstick/tower.py")])
    theirs = float(re.search(r"in ([\d.]+) ms", output)[1]) / 1000
    print_row(
        "Tower of London, with the gradient", duration(ours), f"yardstick: {duration(theirs)}", f"{ours / theirs:.3g}"
    )

    planner["agent"] = bihrl.Agent(agent.planner, [folder / "cues.csv", "learned"], ["subject"])
    point = REFERENCE | {"learning_rate": 0.5, "trace": 0.8}
    for copies in (1, 10):
        people = [
            bihrl.Trajectory(each.states, each.actions, subject=(copy, each.subject), goal=each.goal)
            for copy in range(copies)
            for each in trials
        ]
        started = time.perf_counter()
        seconds = seconds_of_gradient(planner | {"observed": people}, point)
        print_row(
            f"the same with a learner, {copies * 477:,} people",
            duration(seconds),
            f"in all {time.perf_counter() - started:.0f} s",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for wanted in sys.argv[1:] or ["speed", "learners", "tower"]:
            if wanted == "speed":
                keep_to_one_core()
                speed(Path(scratch))
            elif wanted in DIFFERENCES:
                differences(wanted, Path(scratch))
            else:
                folds(wanted, Path(scratch))
