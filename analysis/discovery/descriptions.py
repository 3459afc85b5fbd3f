"""What each skill does, read from the segmentation of the trajectories."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_MOST_PLACES = 3
_LEAST_SHARE = 0.05  # of a skill's runs, for a place to be worth naming


def runs_in(segments: xr.Dataset) -> pd.DataFrame:
    """Return a row for each run of an option in the likeliest segmentation, with its first and last step."""
    first = np.flatnonzero(segments["decision"])
    last = np.append(first[1:], segments.sizes["step"]) - 1
    runs = pd.DataFrame({"option": segments["likeliest"].to_numpy()[first], "first": first, "last": last})
    return runs[runs["option"] != ""]


def describe(segments: xr.Dataset) -> pd.DataFrame:
    """Return a row for each option. Its share is of all steps, and the rest is of its likeliest runs."""
    state, next_state = (segments[name].to_numpy().tolist() for name in ("state", "next_state"))
    runs = runs_in(segments)
    rows: dict[str, dict[str, Any]] = {}
    for name in segments["option"].to_numpy().tolist():
        spans = runs.loc[runs["option"] == name, ["first", "last"]].to_numpy().tolist()
        paths = Counter((*state[first : last + 1], next_state[last]) for first, last in spans)
        covered = {path: (times - 1) * (len(path) - 1) for path, times in paths.items()}
        usual_path = max(covered, key=covered.__getitem__) if spans else ()
        rows[name] = {
            "share": float(segments["probability"].sel(option=name).mean()),
            "runs": len(spans),
            "length": np.mean([last + 1 - first for first, last in spans]) if spans else np.nan,
            "starts": _usual([state[first] for first, _ in spans]),
            "ends": _usual([next_state[last] for _, last in spans]),
            "path": " ".join(usual_path),
        }
    return pd.DataFrame.from_dict(rows, "index", columns=["share", "runs", "length", "starts", "ends", "path"])


def _usual(places: list[str]) -> str:
    shares = [(place, times / len(places)) for place, times in Counter(places).most_common(_MOST_PLACES)]
    named = [f"{place} ({share:.0%})" for place, share in shares if share >= _LEAST_SHARE]
    return ", ".join(named) or ("many places" if places else "")
