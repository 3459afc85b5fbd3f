"""What the commands share: their arguments, and how they report bad input."""

import json
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

StudyPath = Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")]
ResultPath = Annotated[Path, typer.Argument(metavar="POSTERIOR.nc", help="A result that fit or demo wrote.")]
Folder = Annotated[Path | None, typer.Option(help="The folder to write into.", show_default="STUDY-results")]
Seed = Annotated[int | None, typer.Option(min=0, help="The same seed gives the same draws.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that are already there.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run the work on.")]


def results_of(study: Path) -> Path:
    """Return the default folder for a study's results."""
    return Path(f"{study.stem}-results")


def note(message: str) -> None:
    """Say how the work is going, apart from its result."""
    typer.echo(message, err=True)


def mention_compilation() -> None:
    """Explain a slow start."""
    note("Starting. The first run after installing also compiles, which can take a minute or two.")


def print_json(content: Any) -> None:
    """Print strict JSON, in which a number that does not exist is null."""
    typer.echo(json.dumps(json.loads(json.dumps(content), parse_constant=lambda _: None)))


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn bad input and interruption into one line and an exit status, and a warning into one line."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            yield
    except KeyboardInterrupt:
        note("Interrupted.")
        raise typer.Exit(130) from None
    except (ValueError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        note(f"Error: {cause}")
        raise typer.Exit(1) from None


@contextmanager
def long_work(scheduler: str | None) -> Iterator[Executor | None]:
    """Start a command that may run on a cluster."""
    with plain_errors():
        from bihrl.model.support.parallel import cluster_at

        if sys.stderr.isatty():
            mention_compilation()
        with cluster_at(scheduler) as executor:
            yield executor
