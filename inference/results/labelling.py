"""Arrays of a model's variables, as labelled data."""

from typing import Any

import arviz as az
import pymc as pm
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata


def labelled(model: pm.Model, values: dict[str, Any], **settings: Any) -> xr.Dataset:
    """Give arrays the dims and coordinates of the model's variables of the same names."""
    coords, dims = coords_and_dims_for_inferencedata(model)
    return az.dict_to_dataset(values, coords=coords, dims=dims, inference_library=pm, **settings)
