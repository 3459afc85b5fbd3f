"""What earlier releases did not record, filled in on loading so that nothing else need know a result's age."""

import numpy as np
import xarray as xr

from bihrl.model.kernels.rows import ABSENT


def migrate(idata: xr.DataTree) -> None:
    """Bring a result up to date, in place. Several releases wrote each format, so this goes by what is missing."""
    for name, node in idata.children.items():
        if name == "segments" and "p_decision" not in node:
            node["p_decision"] = xr.full_like(node.dataset["primitive"], np.nan)
        if name == "comparison":
            node.attrs.setdefault("least_lead", 0)
        if name.startswith("world_") and "target" in node and "exit_from" not in node:
            node["exit_from"] = xr.full_like(node.dataset["option"], ABSENT, int)
