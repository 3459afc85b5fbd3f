"""The figures of the report. Each function returns a Matplotlib figure, to change, show or save."""

from bihrl.analysis.plots.figures import (
    choices,
    comparison,
    ess,
    flows,
    kinds,
    posterior,
    predictive,
    priors,
    ranks,
    recovery,
    segments,
    subjects,
    traces,
    traffic,
    world,
)

__all__ = [
    "choices",
    "comparison",
    "ess",
    "flows",
    "kinds",
    "posterior",
    "predictive",
    "priors",
    "ranks",
    "recovery",
    "segments",
    "subjects",
    "traces",
    "traffic",
    "world",
]
