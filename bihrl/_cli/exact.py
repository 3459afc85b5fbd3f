"""`bihrl exact`: the enumerated posterior, as plain data and as text."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bihrl._study.study import OBSERVED
from bihrl.analysis.diagnostics.convergence import quantity_name
from bihrl.analysis.report.sections import aligned
from bihrl.analysis.results.marginals import labels_of
from bihrl.inference.exact.enumeration import ExactPosterior
from bihrl.inference.results.draws import settings_at
from bihrl.model.distributions.observations import only_planner

_TOP = 5


def as_data(found: ExactPosterior, model: pm.Model) -> dict[str, Any]:
    """Return what --json prints. A fixed θ or ω has its value as its mean."""
    first = [found.points[rv.name].to_numpy()[0].round().astype(rv.dtype) for rv in model.free_RVs]
    fixed = settings_at(model, [first])[0, 0]
    columns = only_planner(model, "exact").design.agent.columns
    data: dict[str, Any] = {
        f"{name}_mean": dict(zip(map(str, model.coords[axis] or ()), fixed[columns[name]].tolist(), strict=True))
        for name, axis in [("theta", "feature"), ("omega", "option")]
    }
    data |= {f"{name}_mean": _by_label(mean) for name, mean in found.mean.items()}
    data |= {"log_evidence": found.log_evidence, "points": found.probability.size}
    sets = {name: found.likeliest_sets(name, top=_TOP) for name in found._set_variables()}
    data["likeliest_sets"] = {name: table.to_dict("records") for name, table in sets.items()}
    if found.history is not None:
        data["history"] = [_after(found, probability) for probability in found.history]
    return data


def as_text(data: dict[str, Any], inferred: list[str]) -> str:
    """Give the leading marginals and sets, and the history."""
    lines = [f"{data['points']:,} combinations; log evidence {data['log_evidence']:.4f}."]
    for name in inferred:
        mean = data[f"{name}_mean"]
        means = mean if isinstance(mean, dict) else {"": mean}
        leading = sorted(means, key=lambda label: -abs(means[label]))[:_TOP]
        rows = [[quantity_name(name, label), f"{means[label]:.4f}"] for label in leading]
        lines += ["", *aligned([[name, "mean"], *rows])]
        if sets := data["likeliest_sets"].get(name):
            rows = [[f"{{{', '.join(map(str, entry['members']))}}}", f"{entry['probability']:.4f}"] for entry in sets]
            lines += ["", *aligned([["likeliest sets", "probability"], *rows])]
    if "history" in data:
        names = list(data["likeliest_sets"])
        rows = [
            [str(stage["seen"]), *(f"{stage[f'{name}_p_empty']:.4f}" for name in names)] for stage in data["history"]
        ]
        lines += ["", *aligned([[f"{OBSERVED} seen", *(f"P({name} is empty)" for name in names)], *rows])]
    return "\n".join(lines)


def _after(found: ExactPosterior, probability: xr.DataArray) -> dict[str, Any]:
    data: dict[str, Any] = {"seen": int(probability["seen"])}
    data |= {f"{name}_mean": _by_label(values @ probability) for name, values in found.points.items()}
    empty = {name: ~found.points[name].to_numpy().any(axis=1) for name in found._set_variables()}
    return data | {f"{name}_p_empty": float(probability.to_numpy() @ is_empty) for name, is_empty in empty.items()}


def _by_label(means: xr.DataArray) -> Any:
    return dict(zip(labels_of(means), np.ravel(means).tolist(), strict=True)) if means.ndim else float(means)
