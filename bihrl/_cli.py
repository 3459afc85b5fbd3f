"""The command line. Commands import their work when they run, so that `--help` is instant."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import bihrl

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace results that are already in the folder.")]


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
def fit(
    study: Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")],
    out: Annotated[Path | None, typer.Option(help="The folder to write into.", show_default="STUDY-results")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="The same seed gives the same draws.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a study, and write posterior.nc and report.html."""
    with _plain_errors():
        from bihrl._fit import POSTERIOR, REPORT, LoadedStudy, claim_folder, write_results
        from bihrl.analysis.summary import summarise

        loaded, folder = LoadedStudy(study), out or Path(f"{study.stem}-results")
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
        from bihrl._fit import POSTERIOR, REPORT

        _mention_compilation()
        run_demo(out, seed, typer.echo, overwrite=overwrite, progressbar=sys.stdout.isatty())
        typer.echo(f"\nWrote {out / POSTERIOR} and {out / REPORT}")


def _mention_compilation() -> None:
    logging.getLogger("pymc").setLevel(logging.WARNING)
    typer.echo("Starting. The first run after installing also compiles, which can take a minute.", err=True)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Turn bad input and interruption into one line and an exit status."""
    try:
        yield
    except KeyboardInterrupt:
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(130) from None
    except (ValueError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        typer.echo(f"Error: {cause}", err=True)
        raise typer.Exit(1) from None
