"""The command that finds skills with no list of candidates."""

from typing import Annotated, Any

import typer

from bihrl._cli.common import (
    Folder,
    Json,
    Overwrite,
    Scheduler,
    Seed,
    StudyPath,
    long_work,
    note,
    opened,
    print_json,
    results_of,
)

app = typer.Typer()

SKILLS, TABLE, STEPS, PICTURE = FILES = ("skills.json", "skills.csv", "skill-segments.csv", "skills.png")


@app.command()
def discover(
    study: StudyPath,
    out: Folder = None,
    max_named: Annotated[int, typer.Option(min=0, help="The most subgoals and sequences.")] = 12,
    max_learned: Annotated[int, typer.Option(min=0, help="The most learned skills.")] = 12,
    starts: Annotated[int, typer.Option(min=1, help="How many searches; the further ones show what recurs.")] = 3,
    seed: Seed = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Find the agent's skills from a study's world and trajectories alone. It resumes if stopped."""
    with long_work(scheduler) as executor, opened(study) as loaded:
        import bihrl
        from bihrl._cli.outputs import claim_folder, write_figures
        from bihrl._cli.progress import locked, resumable
        from bihrl._study.file import blaming
        from bihrl.analysis.results.exports import write_segments

        folder = out or results_of(study)
        arguments = loaded.for_discovery()  # bad input leaves no folder behind
        limits: dict[str, Any] = {"max_named": max_named, "max_learned": max_learned, "starts": starts}
        seed = loaded.seed(seed)
        with locked(folder):
            claim_folder(folder, FILES, overwrite=overwrite)
            with resumable(folder, "discover", [loaded.hashes(with_options=False), limits], seed) as chosen_seed:
                with blaming(study):
                    found = bihrl.discover(**arguments, **limits, seed=chosen_seed, progress=note, executor=executor)
                found.save(folder / SKILLS, overwrite=overwrite)
                write_segments(found.segments, folder / STEPS, overwrite=overwrite)
                (folder / PICTURE).unlink(missing_ok=True)  # it shows the skills that were just replaced
                figures = {PICTURE: found.plot()} if found._map else {}
                write_figures(figures, {TABLE: found.skills.reset_index()}, folder, overwrite=overwrite)
        print_json(found._summary_data()) if json else typer.echo(found)
        typer.echo(f"\nWrote {', '.join(name for name in FILES if (folder / name).exists())} into {folder}", err=json)
