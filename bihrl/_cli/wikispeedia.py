"""The `bihrl wikispeedia` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from bihrl._cli.common import Json, Overwrite, Scheduler, long_work, note, print_json
from bihrl.model.runtime.caches import cache_folder

if TYPE_CHECKING:
    from bihrl.analysis.experiments.wikispeedia.data import Wikispeedia

app = typer.Typer(no_args_is_help=True, help="Infer the targets of people who play Wikispeedia.")

Data = Annotated[Path | None, typer.Option(help="The folder of links.tsv and the rest.", show_default="download it")]
Split = Annotated[Literal["row", "goal"], typer.Option(help="Test on every other game, or on unseen targets.")]
Options = Annotated[int, typer.Option(min=0, help="Options to this many of the most visited articles.")]
Beta = Annotated[float, typer.Option(min=0, help="How reliably players pick the better link.")]


def _open(folder: Path | None) -> "Wikispeedia":
    from rich.console import Console

    from bihrl.analysis.experiments.wikispeedia.data import Wikispeedia, download

    if folder is None:
        with Console(stderr=True).status("Fetching the data"):
            folder = download()
    data = Wikispeedia(folder)
    note(data.describe())
    return data


@app.command()
def score(
    options: Options,
    beta: Beta,
    data: Data = None,
    split: Split = "row",
    json: Json = False,
    scheduler: Scheduler = None,
) -> None:
    """Score the paper's model at one setting, beside a shortest-path baseline."""
    with long_work(scheduler) as executor:
        from bihrl.analysis.experiments.wikispeedia import scoring, tables

        found = scoring.score(_open(data), options, beta, split, executor)
        print_json(found) if json else typer.echo(tables.describe_score(found))


@app.command()
def predict(
    articles: Annotated[list[str], typer.Argument(help="The start, and then each article that was clicked.")],
    options: Options = 0,
    beta: Beta = 0.6,
    top: Annotated[int, typer.Option(min=1, help="How many targets to show.")] = 5,
    data: Data = None,
    json: Json = False,
    scheduler: Scheduler = None,
) -> None:
    """Show the likeliest targets after each click of a game that is still going."""
    with long_work(scheduler) as executor:
        from bihrl.analysis.experiments.wikispeedia import prediction, tables

        clicks = prediction.predict(_open(data), articles, options, beta, top, executor)
        print_json({"clicks": clicks}) if json else typer.echo(tables.describe_prediction(clicks))


@app.command()
def figures(
    out: Annotated[Path, typer.Option(help="The folder to write into.")] = Path("bihrl-paper"),
    data: Data = None,
    split: Split = "row",
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw the paper's Figures 3 and 4, with its values and West & Leskovec's beside ours."""
    with long_work(scheduler) as executor:
        from bihrl._cli.outputs import claim_folder, write_figures
        from bihrl.analysis.experiments.wikispeedia.figures import FIGURES, TABLES, reproduce

        loaded = _open(data)
        claim_folder(out, [*FIGURES, *TABLES], overwrite=overwrite)
        write_figures(*reproduce(loaded, split, executor, note), out, overwrite=overwrite)
        typer.echo(f"Wrote {', '.join([*FIGURES, *TABLES])} into {out}")


@app.command()
def fit(
    data: Data = None,
    split: Split = "row",
    candidates: Annotated[
        int, typer.Option(min=1, help="How many of the most visited articles may be landmarks.")
    ] = 300,
    ablation_only: Annotated[bool, typer.Option("--ablation-only", help="Skip the tests of the landmarks.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same figures.")] = 0,
    json: Json = False,
    scheduler: Scheduler = None,
) -> None:
    """Learn click costs and landmarks from the training games, and score them on the test games. It resumes."""
    with long_work(scheduler) as executor:
        from bihrl._cli.progress import locked, resumable
        from bihrl.analysis.experiments.wikispeedia import fitting, tables

        loaded = _open(data)
        inputs = [loaded.hashes(), split, candidates, ablation_only]
        folder = cache_folder() / f"wikispeedia-{split}-{candidates}-{seed}"
        with locked(folder), resumable(folder, "wikispeedia", inputs, seed):
            fitter = fitting.Fitter(loaded, split, seed, executor, note)
            found = fitter.run(candidates, with_landmarks=not ablation_only)
            print_json(found) if json else typer.echo(tables.describe_fit(found))
