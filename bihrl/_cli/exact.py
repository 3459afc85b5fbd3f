"""`bihrl exact`: the enumerated posterior, as plain data and as text."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bihrl._study.study import OBSERVED
from bihrl.analysis.diagnostics import quantity_name
from bihrl.analysis.draws import settings_at
from bihrl.analysis.marginals import labels_of
from bihrl.analysis.report.sections import aligned
from bihrl.inference.enumeration import ExactPosterior
from bihrl.model.agent.settings import columns_of
from bihrl.model.distributions.observations import only_planner

_TOP = 5


def as_data(found: ExactPosterior, model: pm.Model) -> dict[str, Any]:
    """Return what --json prints. A fixed θ or ω has its value as its mean."""
    first = [own.to_numpy()[0].astype(model[name].dtype) for name, own in found.points.items()]
    fixed = settings_at(model, [first])[0, 0]
    columns = columns_of(only_planner(model, "exact").problem)
    data: dict[str, Any] = {
        f"{name}_mean": dict(zip(map(str, model.coords[axis] or ()), fixed[columns[name]].tolist(), strict=True))
        for name, axis in [("theta", "feature"), ("omega", "option")]
    }
    data |= {f"{name}_mean": _by_label(own) for name, own in found.mean.items()}
    data |= {"log_evidence": found.log_evidence, "points": found.probability.size}
    sets = {name: found.likeliest_sets(name, top=_TOP) for name in found._set_variables()}
    data["likeliest_sets"] = {name: own.to_dict("records") for name, own in sets.items()}
    if found.history is not None:
        data["history"] = [_after(found, own) for own in found.history]
    return data


def as_text(data: dict[str, Any], inferred: list[str]) -> str:
    """Give the leading marginals and sets, and the history."""
    lines = [f"{data['points']:,} combinations; log evidence {data['log_evidence']:.4f}."]
    for name in inferred:
        means = own if isinstance(own := data[f"{name}_mean"], dict) else {"": own}
        leading = sorted(means, key=lambda label: -abs(means[label]))[:_TOP]
        lines += ["", *aligned([[name, "mean"], *([quantity_name(name, own), f"{means[own]:.4f}"] for own in leading)])]
        if sets := data["likeliest_sets"].get(name):
            rows = [[f"{{{', '.join(map(str, own['members']))}}}", f"{own['probability']:.4f}"] for own in sets]
            lines += ["", *aligned([["likeliest sets", "probability"], *rows])]
    if "history" in data:
        names = list(data["likeliest_sets"])
        rows = [[str(own["seen"]), *(f"{own[f'{name}_p_empty']:.4f}" for name in names)] for own in data["history"]]
        lines += ["", *aligned([[f"{OBSERVED} seen", *(f"P({name} is empty)" for name in names)], *rows])]
    return "\n".join(lines)


def _after(found: ExactPosterior, probability: xr.DataArray) -> dict[str, Any]:
    data: dict[str, Any] = {"seen": int(probability["seen"])}
    data |= {f"{name}_mean": _by_label(own @ probability) for name, own in found.points.items()}
    empty = {name: ~found.points[name].to_numpy().any(axis=1) for name in found._set_variables()}
    return data | {f"{name}_p_empty": float(probability.to_numpy() @ own) for name, own in empty.items()}


def _by_label(means: xr.DataArray) -> Any:
    return dict(zip(labels_of(means), np.ravel(means).tolist(), strict=True)) if means.ndim else float(means)
