"""A prediction as tables and as GeoJSON, to join to the user's own."""

import json
from collections.abc import Mapping

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from bihrl.model.worlds.geometry import in_longitude_and_latitude

_OF_LINK = ("task", "state", "next_state", "link_id")
_PER_TRIP = {
    "welfare_change": "",
    "welfare_change_in_unit": "in_unit_",
    "welfare": "welfare_",
    "return": "return_",
    "return_change": "return_change_",
    "steps": "steps_",
}


def flows_table(prediction: xr.Dataset) -> pd.DataFrame:
    """Return a row for each scenario and link. Its own columns are of the expected flow."""
    n_scenarios, n_links = prediction.sizes["scenario"], prediction.sizes["link"]
    columns = {"scenario": prediction["scenario"].data.repeat(n_links)}
    columns |= {name: np.tile(prediction[name].data, n_scenarios) for name in _OF_LINK if name in prediction.coords}
    columns |= _statistics(prediction, {"flow": "", "flow_change": "change_", "count": "count_"})
    columns.pop("count_mean", None)  # which is the flow
    if "flow_error" in prediction:
        columns["simulation_error"] = prediction["flow_error"].data.ravel()
    return pd.DataFrame(columns)


def welfare_table(prediction: xr.Dataset) -> pd.DataFrame:
    """Return a row for each scenario. Its own columns are of the change in a trip's welfare."""
    table = pd.DataFrame({"scenario": prediction["scenario"].data} | _statistics(prediction, _PER_TRIP))
    table.insert(4, "stranded", prediction["stranded"].data)
    if "unit" in prediction.attrs:
        table.insert(5, "unit", prediction.attrs["unit"])
    return table


def totals_table(prediction: xr.Dataset) -> pd.DataFrame:
    """Return a row for each scenario and feature."""
    labels = pd.MultiIndex.from_product([prediction.indexes["scenario"], prediction.indexes["feature"]])
    return pd.DataFrame(_statistics(prediction, {"total": ""}), labels).reset_index()


def ratios_table(prediction: xr.Dataset) -> pd.DataFrame:
    """Return each feature's weight over the unit's; no row if there is no unit."""
    if "ratio" not in prediction:
        return pd.DataFrame(columns=["feature", "unit", *prediction["statistic"].data])
    labels = {"feature": prediction["feature"].data, "unit": prediction.attrs["unit"]}
    return pd.DataFrame(labels | _statistics(prediction, {"ratio": ""}))


TABLES = {"flows": flows_table, "welfare": welfare_table, "totals": totals_table, "ratios": ratios_table}


def flows_geojson(prediction: xr.Dataset) -> str:
    """Return `flows_table` with each link's line, in longitude and latitude if the world says where it lies."""
    lines = shapely.from_wkt([text or None for text in prediction["geometry"].data])
    shapes = shapely.to_geojson(in_longitude_and_latitude(lines, prediction.attrs.get("crs")))
    geometries = [shape and json.loads(shape) for shape in shapes] * prediction.sizes["scenario"]
    rows = json.loads(flows_table(prediction).to_json(orient="records"))
    features = [
        {"type": "Feature", "geometry": geometry, "properties": row}
        for geometry, row in zip(geometries, rows, strict=True)
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


def _statistics(prediction: xr.Dataset, prefixes: Mapping[str, str]) -> dict[str, np.ndarray]:
    return {
        f"{prefix}{statistic}": prediction[name].sel(statistic=statistic).data.ravel()
        for name, prefix in prefixes.items()
        if name in prediction
        for statistic in prediction["statistic"].data
    }
