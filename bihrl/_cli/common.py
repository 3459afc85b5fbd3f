"""What the commands share: their arguments, and how they report bad input."""

import json
import sys
import textwrap
import traceback
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bihrl.model.runtime.caches import explaining_caches
from bihrl.model.support.errors import InputError

if TYPE_CHECKING:
    from bihrl._study.study import Study

KEPT = "The work so far is kept"  # how the note on an error begins, if the command can resume
INTERRUPTED = 130
_FAULT = 70  # the conventional status for a program's own error
_MOST_CHARACTERS = 200

is_debugging = ContextVar("is_debugging", default=False)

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
    """Turn an error or an interruption into one line and an exit status, and a warning into one line."""
    try:
        with warnings.catch_warnings(), explaining_caches():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            yield
    except (typer.Exit, BrokenPipeError):
        raise
    except (KeyboardInterrupt, Exception) as error:
        if is_debugging.get():
            traceback.print_exc()
        message, status = _explained(error)
        advice = [line for line in getattr(error, "__notes__", ()) if line.startswith(KEPT)]
        note(" ".join([f"{message.rstrip('.')}.", *advice]) if advice else message)
        raise typer.Exit(status) from None


def _explained(error: BaseException) -> tuple[str, int]:
    """Return what to say, and the exit status."""
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted.", INTERRUPTED
    if isinstance(error, OSError) and error.filename:
        return f"Error: {error.filename}: {error.strerror}", 1
    if isinstance(error, OSError | Warning | InputError):
        return f"Error: {error}", 1
    if isinstance(error, MemoryError):
        return "Error: this machine ran out of memory", 1
    cause = textwrap.shorten(f"{type(error).__name__}: {error}", _MOST_CHARACTERS)
    return f"Error: a fault in bihrl itself ({cause}). Please report it, with the traceback that --debug shows.", _FAULT


@contextmanager
def long_work(scheduler: str | None) -> Iterator[Executor | None]:
    """Start a command that may run on a cluster."""
    with plain_errors():
        from bihrl.model.runtime.cluster import cluster_at

        if sys.stderr.isatty():
            mention_compilation()
        with cluster_at(scheduler) as executor:
            yield executor


@contextmanager
def opened(path: Path, text: str | None = None) -> Iterator["Study"]:
    """Open a study as every command does: errors are plain, and all work keeps to the study's `cores`."""
    with plain_errors():
        from bihrl._study.study import Study
        from bihrl.model.runtime.parallel import using_cores

        study = Study(path, text)
        with using_cores(study.file.sampler.cores):
            yield study
