"""What can be known of a fit before it samples: its size, and whether its result could be kept."""

from typing import NamedTuple

import xarray as xr

from bihrl._study.study import OBSERVED, Study
from bihrl.analysis.results.files import require_storable_text
from bihrl.inference.fitting.footprint import Footprint
from bihrl.inference.fitting.methods import CHAINS, Lengths, choose_method
from bihrl.inference.results.records import data_groups
from bihrl.model.distributions.observations import observation_of


class FitSize(NamedTuple):
    """How a study would be fitted, and the bytes that its draws would take."""

    method: str
    lengths: Lengths
    in_memory: int
    on_disk: int


def fit_size(study: Study) -> FitSize:
    """Refuse a fit that no folder would make possible."""
    asked = study.file.sampler
    method = choose_method(study.model, asked.method or "auto")
    lengths = Lengths(asked.draws, asked.tune, asked.chains or CHAINS).checked()
    draws = lengths.draws_by(method)
    footprint = Footprint.of(study.model)
    footprint.require_memory(lengths.chains, draws)
    for model in filter(None, [study.model, study.held_out_model]):
        for group in data_groups(observation_of(model, model[OBSERVED])).values():
            require_storable_text(group)
        coords = {dim: list(map(str, labels or ())) for dim, labels in model.coords.items()}
        require_storable_text(xr.Dataset(coords=coords))
    n_draws = lengths.chains * draws
    return FitSize(method, lengths, footprint.in_memory(n_draws), footprint.on_disk(n_draws))
