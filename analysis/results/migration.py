"""What earlier releases did not record, filled in on loading so that nothing else need know a result's age."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from bihrl.model.kernels.rows import ABSENT


def migrate(idata: xr.DataTree) -> None:
    """Bring a result up to date, in place. Several releases wrote each format, so this goes by what is missing."""
    for name, node in idata.children.items():
        if name == "segments" and "p_decision" not in node:
            node["p_decision"] = xr.full_like(node.dataset["primitive"], np.nan)
        if name == "comparison" and "summary" not in node.attrs:
            node.attrs["summary"] = _summary_of(node.attrs)
        if name.startswith("world_") and "target" in node and "exit_from" not in node:
            node["exit_from"] = xr.full_like(node.dataset["option"], ABSENT, int)


def _summary_of(about: Mapping[Hashable, Any]) -> str:
    """State a choice that was made under an earlier rule, without vouching for it."""
    text = f"An earlier release, with weaker flat rivals, chose {about['chosen']!r}"
    if "rival" in about:
        margin = f"{about['margin']:.1f} ± {about['margin_se']:.1f}"
        text += f"; {about['contender']!r} led {about['rival']!r} by {margin} nats"
    return f"{text}. Not ruled out: {about['gaps']}." if about.get("gaps") else f"{text}."
