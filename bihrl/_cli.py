"""The command line. Commands import their work when they run, so that `--help` is instant."""

import logging
import shlex
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import bihrl

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

StudyPath = Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")]
Folder = Annotated[Path | None, typer.Option(help="The folder to write into.", show_default="STUDY-results")]
Seed = Annotated[int | None, typer.Option(min=0, help="The same seed gives the same draws.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that are already there.")]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"bihrl {bihrl.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Infer what an agent wants, and which skills it has, from its trajectories."""


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="Where to write it.")] = Path(), overwrite: Overwrite = False
) -> None:
    """Write a small working study to edit: a maze, its study file and simulated trajectories."""
    with _plain_errors():
        from bihrl._outputs import claim_folder
        from bihrl._study import Study
        from bihrl._study_simulation import simulate_study
        from bihrl.analysis.exports import write_trajectories

        names = ["study.toml", "maze.txt", "trajectories.csv"]
        claim_folder(folder, names, overwrite=overwrite)
        _mention_compilation()
        starter = Path(__file__).with_name("starter")
        write_trajectories(simulate_study(Study(starter / names[0]), None), folder / names[2], overwrite=overwrite)
        for name in names[:2]:
            shutil.copyfile(starter / name, folder / name)
        typer.echo(f"Wrote {', '.join(str(folder / name) for name in names)}")
        typer.echo(f"Next: bihrl check {shlex.quote(str(folder / names[0]))}")


@app.command()
def check(study: StudyPath, out: Folder = None) -> None:
    """Read a study without sampling: say what it holds, draw its world, and estimate the fit's time."""
    with _plain_errors():
        from bihrl._check import check_study
        from bihrl._study import Study

        for line in check_study(Study(study), (out or _results_of(study)) / "world.png"):
            typer.echo(line)


@app.command()
def simulate(
    study: StudyPath,
    out: Annotated[Path | None, typer.Option(help="The CSV file to write.", show_default="the study's own")] = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
) -> None:
    """Write trajectories from the parameters in a study's simulation section, in the form that fit reads."""
    with _plain_errors():
        from bihrl._outputs import claim_folder
        from bihrl._study import Study
        from bihrl._study_simulation import default_file, simulate_study
        from bihrl.analysis.exports import write_trajectories
        from bihrl.analysis.summary import count

        loaded = Study(study)
        path = out or default_file(loaded)
        claim_folder(path.parent, [path.name], overwrite=overwrite)
        drawn = simulate_study(loaded, seed)
        write_trajectories(drawn, path, overwrite=overwrite)
        n_cut = sum(own.cut for own in drawn)
        cut = f"; {n_cut:,} reached no terminal state, and were cut at the horizon" if n_cut else ""
        typer.echo(f"Wrote {count(len(drawn), 'trajectory', 'trajectories')} to {path}{cut}")


@app.command()
def fit(study: StudyPath, out: Folder = None, seed: Seed = None, overwrite: Overwrite = False) -> None:
    """Fit a study, and write posterior.nc and report.html."""
    with _plain_errors():
        from bihrl._outputs import POSTERIOR, REPORT, claim_folder, write_results
        from bihrl._study import Study
        from bihrl.analysis.summary import summarise

        loaded, folder = Study(study), out or _results_of(study)
        _ = loaded.model  # bad input leaves no folder behind
        claim_folder(folder, [POSTERIOR, REPORT], overwrite=overwrite)
        _mention_compilation()
        idata = loaded.fit(seed, progressbar=sys.stdout.isatty())
        write_results(idata, folder, overwrite=overwrite)
        typer.echo(f"{summarise(idata)}\n\nWrote {folder / POSTERIOR} and {folder / REPORT}")


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The folder to write into.")] = Path("bihrl-demo"),
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other rides.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Simulate taxi rides, and compare the truth with what BIHRL and flat BIRL infer from them."""
    with _plain_errors():
        from bihrl._demo import run_demo
        from bihrl._outputs import POSTERIOR, REPORT

        _mention_compilation()
        run_demo(out, seed, typer.echo, overwrite=overwrite, progressbar=sys.stdout.isatty())
        typer.echo(f"\nWrote {out / POSTERIOR} and {out / REPORT}")


def _results_of(study: Path) -> Path:
    return Path(f"{study.stem}-results")


def _mention_compilation() -> None:
    logging.getLogger("pymc").setLevel(logging.WARNING)
    typer.echo("Starting. The first run after installing also compiles, which can take a minute.", err=True)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Turn bad input and interruption into one line and an exit status, and a warning into one line."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
            yield
    except KeyboardInterrupt:
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(130) from None
    except (ValueError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        typer.echo(f"Error: {cause}", err=True)
        raise typer.Exit(1) from None
