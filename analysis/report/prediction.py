"""A prediction in words."""

import numpy as np
import xarray as xr

from bihrl.model.support.wording import count

_MOST_RATIOS = 8


def scenario_rows(prediction: xr.Dataset) -> list[list[str]]:
    """Return the headings, and a row for each scenario."""
    headings = {
        "steps": "steps a trip",
        "welfare": "welfare a trip",
        "welfare_change": "its change",
        "welfare_change_in_unit": f"in {prediction.attrs.get('unit')}",
        "return": "expected return",
    }
    names = [name for name in headings if name in prediction]
    rows = [["scenario", *map(headings.__getitem__, names), "stranded"]]
    for at, scenario in enumerate(prediction["scenario"].data):
        cells = ["" if "change" in name and not at else _with_interval(prediction[name][at]) for name in names]
        rows.append([str(scenario), *cells, f"{prediction['stranded'].data[at]:,.10g}"])
    return rows


def describe_prediction(prediction: xr.Dataset) -> str:
    """Say how it was made, how far its intervals hold, and what the features are worth."""
    about = prediction.attrs
    within = f", for at most {count(int(about['horizon']), 'step')}" if "horizon" in about else ""
    lines = [
        f"Means and 90% intervals for {about['trips']:,.10g} trips{within}, over {count(int(about['draws']), 'draw')}."
    ]
    if about["is_exact"]:
        lines[0] += " Flows are exact at each draw."
    else:
        share = float(prediction["flow_error"].sum() / prediction["flow"].sel(statistic="mean").sum().clip(1e-300))
        lines.append(
            f"This agent remembers more than its last step, so flows are simulated, {about['simulations']} times a "
            f"draw. Their standard error is {share:.1%} of the flow at each draw, which widens their intervals, and "
            f"{share / np.sqrt(about['draws']):.1%} in the mean."
        )
    if about["scatter"] != 0:
        widened = f"allow for a log-normal factor whose sd is {about['scatter']:.2f}"
        remedy = f"So the intervals of flows and counts {'are left out' if np.isnan(about['scatter']) else widened}"
        lines.append(
            f"The observed counts scatter more than the model allows: its 90% intervals cover {about['coverage']:.0%} "
            f"of them. {remedy}; those of welfare are too narrow. Try link_effects."
        )
    if "ratio" in prediction and prediction.sizes["feature"] > 1:
        others = prediction["ratio"].drop_sel(feature=about["unit"])
        worths = [f"{each['feature'].item()} {_with_interval(each)}" for each in others[:_MOST_RATIOS]]
        lines.append(f"Weights in units of {about['unit']}: {'; '.join(worths)}.")
    return "\n".join(lines)


def _with_interval(statistics: xr.DataArray) -> str:
    mean, low, high = (f"{float(f'{value:.3g}'):,.10g}" for value in statistics.data.round(9) + 0.0)
    return "–" if mean == "nan" else f"{mean} ({low} to {high})"
