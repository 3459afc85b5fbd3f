"""The command line. Commands import their work when they run, so that `--help` is instant."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated, Literal

import typer

import bihrl
from bihrl._cli import analysis as _cli_analysis
from bihrl._cli import discover as _cli_discover
from bihrl._cli import prediction as _cli_prediction
from bihrl._cli import wikispeedia as _cli_wikispeedia
from bihrl._cli.common import (
    Folder,
    Json,
    Overwrite,
    ResultPath,
    Scheduler,
    Seed,
    StudyPath,
    long_work,
    mention_compilation,
    note,
    opened,
    plain_errors,
    print_json,
    results_of,
)
from bihrl._cli.program import Commands, Program

app = Program(cls=Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.add_typer(_cli_discover.app)
app.add_typer(_cli_analysis.app)
app.add_typer(_cli_prediction.app)
app.add_typer(_cli_wikispeedia.app, name="wikispeedia", rich_help_panel="The paper's experiments")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"bihrl {bihrl.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="With any command, show an error's traceback.")] = False,
) -> None:
    """Infer what an agent wants, and which skills it has, from its trajectories."""


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="Where to write it.")] = Path(), overwrite: Overwrite = False
) -> None:
    """Write a small working study to edit: a maze, its study file and simulated trajectories."""
    with plain_errors():
        from bihrl._cli.outputs import claim_folder
        from bihrl._study.simulation import simulate_study
        from bihrl._study.study import Study
        from bihrl.analysis.results.exports import write_trajectories

        names = ["study.toml", "maze.txt", "trajectories.csv"]
        claim_folder(folder, names, overwrite=overwrite)
        mention_compilation()
        starter = Path(bihrl.__file__).with_name("starter")
        write_trajectories(simulate_study(Study(starter / names[0]), None), folder / names[2], overwrite=overwrite)
        for name in names[:2]:
            shutil.copyfile(starter / name, folder / name)
        typer.echo(f"Wrote {', '.join(str(folder / name) for name in names)}")
        typer.echo(f"Next: bihrl check {shlex.quote(str(folder / names[0]))}")


@app.command()
def check(study: StudyPath, out: Folder = None) -> None:
    """Read a study without sampling: say what it holds, draw its world, and estimate the fit's time and memory."""
    with opened(study) as loaded:
        from bihrl._cli.check import check_study

        for line in check_study(loaded, (out or results_of(study)) / "world.png"):
            typer.echo(line)


@app.command()
def simulate(
    study: StudyPath,
    out: Annotated[Path | None, typer.Option(help="The CSV file to write.", show_default="the study's own")] = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
) -> None:
    """Write trajectories from the parameters in a study's simulation section, in the form that fit reads."""
    with opened(study) as loaded:
        from bihrl._cli.outputs import claim_folder
        from bihrl._study.simulation import default_file, simulate_study
        from bihrl.analysis.results.exports import write_trajectories
        from bihrl.model.support.wording import count

        path = out or default_file(loaded)
        claim_folder(path.parent, [path.name], overwrite=overwrite)
        drawn = simulate_study(loaded, seed)
        write_trajectories(drawn, path, overwrite=overwrite)
        n_cut = sum(trajectory.cut for trajectory in drawn)
        cut = f"; {n_cut:,} reached no terminal state, and were cut at the horizon" if n_cut else ""
        typer.echo(f"Wrote {count(len(drawn), 'trajectory', 'trajectories')} to {path}{cut}")


@app.command()
def fit(
    study: StudyPath,
    out: Folder = None,
    seed: Seed = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Fit a study, score any rows that it holds out, and write posterior.nc and report.html. It resumes if stopped."""
    with long_work(scheduler) as executor, opened(study) as loaded:
        from bihrl._cli.outputs import POSTERIOR, REPORT, SEGMENTS
        from bihrl._cli.progress import locked
        from bihrl._cli.saved import fit_into
        from bihrl.analysis.report.summary import summarise, summary_data

        folder = out or results_of(study)
        _ = loaded.model, loaded.held_out_model  # bad input leaves no folder behind
        if advice := loaded.advice:
            note(f"Advice: {advice}.")
        with locked(folder):
            idata = fit_into(folder, loaded, seed, executor, overwrite=overwrite)
        print_json(summary_data(idata)) if json else typer.echo(summarise(idata))
        typer.echo(f"\nWrote {folder / POSTERIOR} and {folder / REPORT}", err=json)
        for name, command in [(SEGMENTS, "segment"), ("flows.csv", "predict")]:
            if (folder / name).exists():
                note(f"{folder / name} is from an earlier fit; bihrl {command} renews it.")


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The folder to write into.")] = Path("bihrl-demo"),
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other rides.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Simulate taxi rides, and compare the truth with what BIHRL and flat BIRL infer from them."""
    with plain_errors():
        from bihrl._cli.demo import run_demo
        from bihrl._cli.outputs import POSTERIOR, REPORT
        from bihrl._cli.progress import locked

        mention_compilation()
        with locked(out):
            run_demo(out, seed, typer.echo, overwrite=overwrite)
        typer.echo(f"\nWrote {out / POSTERIOR} and {out / REPORT}")


@app.command()
def report(
    result: ResultPath,
    export: Annotated[
        Literal["pdf", "svg"] | None,
        typer.Option(help="Write its figures so, and its tables as CSV, instead."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Build report.html again, beside a saved result and from that file alone."""
    with plain_errors():
        from bihrl._cli.outputs import REPORT, claim_folder
        from bihrl._cli.progress import locked
        from bihrl.analysis.report.export import POSTERIOR_TABLE, export_report
        from bihrl.analysis.report.page import write_report
        from bihrl.analysis.results.files import load_result

        result.stat()  # a mistyped path leaves no folder behind
        with locked(result.parent, wait=True):
            idata = load_result(result)
            claim_folder(result.parent, [POSTERIOR_TABLE if export else REPORT], overwrite=overwrite)
            if export:
                written = export_report(idata, result.parent, format=export, overwrite=overwrite)
            else:
                written = [result.with_name(REPORT)]
                write_report(idata, written[0], overwrite=overwrite)
        for path in written:
            typer.echo(f"Wrote {path}")


@app.command()
def rerun(
    result: ResultPath,
    inputs: Annotated[Path | None, typer.Option(help="The study's folder, if it has moved.")] = None,
    scheduler: Scheduler = None,
) -> None:
    """Fit again from a result's own record, and say whether the draws, the inputs and the versions are the same."""
    with long_work(scheduler) as executor:
        from bihrl._cli.rerun import rerun_result

        if not rerun_result(result, inputs, typer.echo, executor):
            raise typer.Exit(1)


@app.command(rich_help_panel="The paper's experiments")
def paper(
    out: Annotated[Path, typer.Option(help="The folder to write into.")] = Path("bihrl-paper"),
    rides: Annotated[Path | None, typer.Option(help="A file of five rides.", show_default="simulated")] = None,
    drivers: Annotated[int, typer.Option(min=2, help="How many further drivers to simulate.")] = 20,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other drivers.")] = 0,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw the paper's taxi Figures 1, 2 and 5, with its values beside ours."""
    with long_work(scheduler) as executor:
        from bihrl._cli.outputs import claim_folder, write_figures
        from bihrl.analysis.experiments.taxi import paper as paper_taxi

        given = None if rides is None else paper_taxi.read_rides(rides)
        claim_folder(out, [*paper_taxi.FIGURES, paper_taxi.VALUES], overwrite=overwrite)
        figures, values = paper_taxi.reproduce(given, drivers, seed, executor)
        write_figures(figures, {paper_taxi.VALUES: values}, out, overwrite=overwrite)
        typer.echo(values.to_string(index=False, float_format="{:.3f}".format, na_rep=""))
        note(f"Wrote {', '.join(figures)} and {paper_taxi.VALUES} into {out}")
