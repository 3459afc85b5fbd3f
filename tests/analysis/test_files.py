import json
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bihrl


@pytest.fixture
def idata():
    return az.from_dict({"posterior": {"theta": np.arange(24).reshape(2, 4, 3)}}, dims={"theta": ["feature"]})


@pytest.mark.parametrize(
    "labels",
    [pd.Index([(0, 0), (0, 1), "end"], tupleize_cols=False), pd.MultiIndex.from_tuples([(0, 0), (0, 1), (1, 1)])],
)
def test_what_netcdf_cannot_hold_is_saved_as_text(idata, labels, tmp_path):
    settings = {"seed": None, "tuned": True, "sampler": {"draws": np.int64(4)}, "mixed": ["a", 1]}
    multiple = isinstance(labels, pd.MultiIndex)
    coords = xr.Coordinates.from_pandas_multiindex(labels, "feature") if multiple else {"feature": labels}
    idata["posterior"] = idata["posterior"].to_dataset().assign_coords(coords)
    idata.attrs.update(settings)
    bihrl.save_result(idata, tmp_path / "fit.nc")
    loaded = bihrl.load_result(tmp_path / "fit.nc")
    assert {key: json.loads(loaded.attrs[key]) for key in settings} == settings
    assert loaded["posterior"]["feature"].values.tolist()[:2] == ["(0, 0)", "(0, 1)"]
    assert (loaded["posterior"]["theta"].values == idata["posterior"]["theta"].values).all()
    assert idata.attrs == settings


def test_a_result_is_not_overwritten_unasked(idata, tmp_path):
    path = tmp_path / "fit.nc"
    path.write_text("mine")
    for write in (bihrl.save_result, bihrl.write_report):
        with pytest.raises(FileExistsError, match="overwrite=True"):
            write(idata, path)
    assert path.read_text() == "mine"
    bihrl.save_result(idata, path, overwrite=True)
    xr.testing.assert_equal(bihrl.load_result(path), idata)


def test_an_interrupted_save_leaves_the_old_file_and_nothing_else(idata, tmp_path, monkeypatch):
    def interrupted(draft, content):
        draft.write_text("half")
        raise KeyboardInterrupt

    (tmp_path / "fit.nc").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        bihrl.save_result(idata, tmp_path / "fit.nc", overwrite=True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("fit.nc", "old")]


def test_files_that_cannot_be_read_are_refused(idata, tmp_path):
    idata.attrs["format_version"] = 99
    idata["posterior"].attrs = {}
    idata.to_netcdf(tmp_path / "future.nc")
    (tmp_path / "text.nc").write_text("not netCDF")
    with pytest.raises(ValueError, match="needs a newer bihrl"):
        bihrl.load_result(tmp_path / "future.nc")
    with pytest.raises(ValueError, match="is not a netCDF result"):
        bihrl.load_result(tmp_path / "text.nc")
