"""The Wikispeedia results as text."""

from collections.abc import Mapping
from typing import Any

from bihrl.analysis.report.sections import aligned

_STYLES = {"accuracy": ".1%", "top_1": ".1%", "top_10": ".1%", "log_loss": ".2f", "nats_per_click": ".3f"}
_TOP = 15


def describe_score(found: dict[str, Any]) -> str:
    """Give the losses, and the measures beside the baseline's."""
    name = f"{found['options']} options, β = {found['beta']}"
    losses = f"Negative log-likelihood: {found['train_nll']:,.0f} in training, {found['test_nll']:,.0f} in test."
    return "\n".join([*_measures({name: found, "shortest path": found["shortest_path_baseline"]}), "", losses])


def describe_fit(found: dict[str, Any]) -> str:
    """Give the ablation, what options add, and the landmarks."""
    lines = [
        *_measures(found["ablation"]),
        "",
        f"For learned costs, validation chose the backup {found['backup']} and γ = {found['discount']}. "
        f"The fit has β = {found['beta']:.3g}; --json gives θ, ω and the validation losses too.",
        f"Options save {_gain(found['options_gain_over_flat'])} nats a click with flat costs, and "
        f"{_gain(found['options_gain_over_costs'])} with learned ones.",
    ]
    if recovery := found.get("recovery"):
        lines.append(
            f"From simulated players, {recovery['true']} options among {recovery['candidates']} were recovered with "
            f"precision {recovery['precision']:.2f} and recall {recovery['recall']:.2f}."
        )
    rows = [
        [
            landmark["article"],
            f"{landmark['weight']:.2f} ({landmark['q5']:.2f} to {landmark['q95']:.2f})",
            f"{landmark['inclusion']:.2f}",
        ]
        for landmark in found["landmarks"]
    ]
    lines += ["", *aligned([[f"the heaviest of {len(rows)} landmarks", "weight (90%)", "probability"], *rows[:_TOP]])]
    if gains := found.get("landmark_comparison"):
        rows = [[name, _gain(gain)] for name, gain in gains.items()]
        lines += ["", *aligned([["set", "nats saved a click"], *rows])]
    return "\n".join(lines)


def describe_prediction(clicks: list[dict[str, Any]]) -> str:
    """Give the likeliest targets after each click."""
    rows = []
    for click in clicks:
        rows.append([f"after {click['article']}", ""])
        rows += [[f"  {name}", f"{p:.2%}"] for name, p in click["targets"].items()]
    return "\n".join(aligned(rows))


def _measures(models: Mapping[str, dict[str, Any]]) -> list[str]:
    def cell(scores: dict[str, Any], key: str, style: str) -> str:
        if key not in scores:
            return ""
        low, high = scores["intervals"][key]
        return f"{scores[key]:{style}} ({low:{style}} to {high:{style}})"

    rows = [[name, *(cell(scores, key, style) for key, style in _STYLES.items())] for name, scores in models.items()]
    return aligned([["test games (95%)", *_STYLES], *rows])


def _gain(gain: dict[str, Any]) -> str:
    return "{:.4f} ({:.4f} to {:.4f})".format(gain["nats_per_click"], *gain["interval"])
