"""The commands that look ahead: what the agent will do, and which tasks to set it."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bihrl._cli.analysis import PANEL, analysing
from bihrl._cli.common import Folder, Json, Seed, StudyPath, note, opened, print_json, results_of

if TYPE_CHECKING:
    import xarray as xr

app = typer.Typer()

_GEOJSON = "flows.geojson"


@app.command(rich_help_panel=PANEL)
def predict(
    study: StudyPath,
    horizon: Annotated[int | None, typer.Option(min=1, help="The most steps in a trip, if trips may not end.")] = None,
    unit: Annotated[
        str | None, typer.Option(metavar="FEATURE", help="What to measure worth in.", show_default="the costliest")
    ] = None,
    draws: Annotated[int, typer.Option(min=1, help="How many of the posterior's draws to use.")] = 100,
    simulations: Annotated[int | None, typer.Option(min=0, help="How often to simulate under each draw.")] = None,
    out: Folder = None,
    seed: Seed = None,
    json: Json = False,
) -> None:
    """Predict flows and welfare for the study's demand and scenarios, also as flows.csv and welfare.csv."""
    with opened(study) as loaded:
        from bihrl._study.scenarios import demand_of, scenarios_of, situation_of
        from bihrl.analysis.prediction.predict import PREDICTION, predict_in

        situation = situation_of(loaded)
        # A fault in these should not wait for a fit.
        demand, scenarios = demand_of(loaded, situation), scenarios_of(loaded, situation)
        settings: dict[str, Any] = {"horizon": horizon, "unit": unit, "draws": draws, "simulations": simulations}
        with analysing(loaded, out, seed, as_json=json, more_hashes=[loaded.hashes_so_far()]) as work:
            settings |= {"seed": work.running["seed"], "progressbar": True}
            found = predict_in(situation, work.idata, loaded.model, demand, scenarios, **settings)
            work.found[PREDICTION] = found
            _write_prediction(found, out or results_of(study))


def _write_prediction(prediction: "xr.Dataset", folder: Path) -> None:
    from bihrl.analysis.prediction.tables import TABLES, flows_geojson
    from bihrl.analysis.results.exports import write_result_table
    from bihrl.model.runtime.whole_files import write_whole

    names = [f"{name}.csv" for name in TABLES]
    for name, tabulate in zip(names, TABLES.values(), strict=True):
        write_result_table(tabulate(prediction), folder / name, overwrite=True)
    if "geometry" in prediction.coords:
        write = partial(Path.write_text, data=flows_geojson(prediction), encoding="utf-8")
        write_whole(folder / _GEOJSON, write, overwrite=True)
        names.append(_GEOJSON)
    note(f"Wrote {', '.join(names)} into {folder}")


@app.command(rich_help_panel=PANEL)
def design(
    study: StudyPath,
    choose: Annotated[int, typer.Option(min=1, help="How many rows of the study's demand to pick.")] = 5,
    between: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="A B", help="Tell these hypotheses apart; the study's own model is 'study'."),
    ] = None,
    horizon: Annotated[int, typer.Option(min=1, help="The most steps of a trajectory that are seen.")] = 100,
    draws: Annotated[int, typer.Option(min=4, help="How many draws of the parameters to use.")] = 1000,
    out: Annotated[Path | None, typer.Option(help="The folder of its fit.", show_default="STUDY-results")] = None,
    seed: Seed = None,
    json: Json = False,
) -> None:
    """Pick the starts and goals that would tell most. It needs no data, and uses the study's fit if there is one."""
    with opened(study) as loaded:
        from bihrl._cli.outputs import POSTERIOR
        from bihrl._study.design import design_study
        from bihrl._study.results import load_recorded, require_current

        path = (out or results_of(study)) / POSTERIOR
        idata = load_recorded(path) if path.exists() else None
        if idata is not None:
            require_current(idata, path, loaded, "Run bihrl fit again, or choose another --out to use the prior")
        chosen = design_study(loaded, idata, choose, between or (), loaded.seed(seed), horizon=horizon, draws=draws)
        found = _as_data(chosen) | {"draws_from": "prior" if idata is None else "posterior"}
        print_json(found) if json else typer.echo(_as_text(found, between))


def _as_data(chosen: "xr.Dataset") -> dict[str, Any]:
    labels = [name for name in ("start", "goal", "task") if name in chosen.coords]
    picks = chosen[["information"]].to_dataframe()
    return {
        "tasks": [{"goal": None} | task for task in picks[[*labels, "information"]].to_dict("records")],
        "information": chosen["information"][-1].item(),
        "standard_error": chosen["error"][-1].item(),
        "is_near_limit": bool(chosen.attrs["is_near_limit"]),
        "unidentified": chosen["unidentified"].data.tolist(),
    }


def _as_text(found: dict[str, Any], between: tuple[str, str] | None) -> str:
    from bihrl.analysis.report.sections import Section

    labels = [name for name in ("start", "goal", "task") if found["tasks"][0].get(name) is not None]
    rows = [[*(task[name] for name in labels), f"{task['information']:.2f}"] for task in found["tasks"]]
    target = f"whether {between[0]!r} or {between[1]!r} is right, of at most 0.69" if between else "the parameters"
    lines = [
        f"Under the {found['draws_from']}, these tasks give {found['information']:.2f} ± "
        f"{found['standard_error']:.2f} nats about {target}."
    ]
    if found["is_near_limit"]:
        of_fit = ", and the fit's draws if it has fewer" if found["draws_from"] == "posterior" else ""
        lines.append(f"That is near the most that so few draws can show, so it is too low; raise --draws{of_fit}.")
    if found["unidentified"]:
        lines.append(f"No candidate task can identify: {'; '.join(found['unidentified'])}.")
    return str(Section("Tasks to set", "\n".join(lines), [[*labels, "nats so far"], *rows]))
