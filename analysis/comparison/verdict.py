"""A comparison in words."""

from itertools import compress

import numpy as np
import xarray as xr

from bihrl.analysis.comparison.account import LOOK_AHEAD
from bihrl.analysis.comparison.extras import INGREDIENTS
from bihrl.analysis.comparison.ranking import COUNTS, UNDECIDED, lead_of
from bihrl.inference.results.totals import LEAST_LEAD

WORDS = {name: ingredient.words for name, ingredient in INGREDIENTS.items()} | {LOOK_AHEAD: "limited foresight"}
_WAYS = {"loo": "PSIS-LOO", "trajectory": "held-out trajectories", "subject": "held-out subjects"}


def describe_comparison(table: xr.Dataset) -> str:
    """Give the verdict, what it rests on, and how good the best predictions are."""
    parts = [_choice, _ingredients, _hypotheses, _baselines, _held_out, _gaps]
    return "\n".join(filter(None, (part(table) for part in parts)))


def _choice(table: xr.Dataset) -> str:
    about = table.attrs
    is_mixed = about["by"] == "loo" and about["has_folds"]
    way = "PSIS-LOO and held-out trajectories" if is_mixed else _WAYS[about["by"]]
    way += f", with errors over {about['subjects']} subjects" if about.get("subjects") else ""
    least = f"{LEAST_LEAD} nats"
    if about["chosen"] == UNDECIDED:
        return f"Undecided, as some estimates cannot be trusted: {about['reason']}."
    if "rival" not in about:
        return f"By {way}, the simplest model within {least} or two standard errors of the best is {about['chosen']!r}."
    verb = "leads" if about["margin"] >= 0 else "trails"
    size = f"{abs(about['margin']):.1f} ± {about['margin_se']:.1f}"
    margin = f"{about['contender']!r} {verb} {about['rival']!r} by {size} nats"
    if table["has_options"].sel(model=about["chosen"]):
        return f"The choices show options. By {way}, {margin}, and every other flat model by more."
    best = table["model"].item(0)
    flat = [str(name) for name in table["model"][~table["has_options"]].data if name != COUNTS]
    if all(lead_of(table, best, name).is_clear for name in flat):
        return (
            f"The choices do not settle whether there are options. {best!r} leads every flat model, but idle extras "
            f"may be all that those lose by: with the same extras on both sides, by {way}, {margin}, which is "
            f"not a clear lead. The simplest of the best flat models is {about['chosen']!r}."
        )
    return (
        f"The choices are explained without options, by {about['chosen']!r}. To be credited, options must beat every "
        f"flat model by both {least} and two standard errors; by {way}, {margin}."
    )


def _ingredients(table: xr.Dataset) -> str:
    if "gain" not in table:
        return ""
    gains = table[["gain", "gain_se", "matters", "estimates"]].to_dataframe().sort_values("gain", ascending=False)
    phrases = [
        f"{WORDS[str(name)]} ({'; '.join(filter(None, [f'{row.gain:.1f} ± {row.gain_se:.1f} nats', row.estimates]))})"
        for name, row in gains.iterrows()
    ]
    if not (clear := list(compress(phrases, gains["matters"]))):
        return f"In {table.attrs['explained']!r}, no one ingredient is clearly needed; the nearest is {phrases[0]}."
    listed = " and ".join(filter(None, [", ".join(clear[:-1]), clear[-1]]))
    return f"In {table.attrs['explained']!r}, the predictions clearly gain from {listed}."


def _hypotheses(table: xr.Dataset) -> str:
    if "is_hypothesis" not in table:
        return ""
    first, second = map(str, table["model"][table["is_hypothesis"]].data[:2])
    return f"Of the hypotheses, {first!r} is best, and leads {second!r} by {lead_of(table, first, second)} nats."


def _baselines(table: xr.Dataset) -> str:
    about = table.attrs
    sentences = []
    if "chance" in about:
        best = -float(table["elpd"][0]) / about["steps"]
        sentences.append(f"The best model loses {best:.3f} nats a step; {beside(about['counts'], about['chance'])}.")
    if COUNTS in table["model"] and (lead := lead_of(table, COUNTS, table["model"].item(0))).is_clear:
        sentences.append(f"Plain counts predict {lead} nats better, so every model here misses something.")
    return " ".join(sentences)


def _held_out(table: xr.Dataset) -> str:
    if "held_out" not in table:
        return ""
    about = table.attrs
    models = table.drop_sel(model=COUNTS, errors="ignore")
    first, *rest = (models.isel(model=at) for at in np.argsort(models["held_out"].to_numpy(), stable=True))
    text = (
        f"On the trials of hold_out, {first['model'].item()!r} is best, and loses {first['held_out']:.3f} nats a step; "
        f"{beside(about['held_out_counts'], about['held_out_chance'])}."
    )
    for row in [row for row in rest if row["has_options"] != first["has_options"]][:1]:
        side = "with" if row["has_options"] else "without"
        text += (
            f" The best {side} options, {row['model'].item()!r}, is {row['held_out_diff']:.1f} ± "
            f"{row['held_out_dse']:.1f} nats behind in all."
        )
    return text


def _gaps(table: xr.Dataset) -> str:
    return f"Not ruled out: {table.attrs['gaps']}." if table.attrs.get("gaps") else ""


def beside(counts: float, chance: float) -> str:
    """Give the baselines that stand beside a loss in nats a step."""
    return f"counts lose {counts:.3f}, and chance {chance:.3f}"
