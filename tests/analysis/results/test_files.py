import json
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bihrl
from bihrl.analysis.results import distinct_columns, rounding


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


@pytest.mark.parametrize("kept", [0.02, 0.1, 0.5, 0.8])
def test_a_result_whose_end_is_zeros_gets_one_short_line(project, tmp_path, kept):
    content = (project / "tests" / "formats" / "1" / "posterior.nc").read_bytes()
    (tmp_path / "fit.nc").write_bytes(content[: int(kept * len(content))].ljust(len(content), b"\0"))
    with pytest.raises(ValueError, match=r"fit\.nc is not a netCDF result, or is damaged$"):
        bihrl.load_result(tmp_path / "fit.nc")


def test_damage_to_the_draws_alone_is_noticed(tmp_path):
    bihrl.save_result(with_repeats(4000, 20, 20), tmp_path / "fit.nc")
    with (tmp_path / "fit.nc").open("r+b") as file:
        file.seek(file.seek(0, 2) * 3 // 4)
        file.write(bytes(100))
    with pytest.raises(ValueError, match="is damaged"):
        bihrl.load_result(tmp_path / "fit.nc")


def with_repeats(n_draws, n_trajectories, n_distinct):
    rng = np.random.default_rng(0)
    scores = rng.normal(-5, 0.3, (4, n_draws // 4, n_distinct))[..., rng.integers(n_distinct, size=n_trajectories)]
    groups = {"posterior": {"theta": rng.normal(size=(4, n_draws // 4, 11))}, "log_likelihood": {"walks": scores}}
    labels = [f"walk {number}" for number in range(n_trajectories)]
    return az.from_dict(groups, dims={"walks": ["trajectory"]}, coords={"trajectory": labels})


def test_repeated_scores_are_stored_once_and_any_reader_sees_them_all(tmp_path, monkeypatch):
    monkeypatch.setattr(distinct_columns, "_LEAST_SAVING", 0)
    idata = with_repeats(1000, 120, 10)
    bihrl.save_result(idata, tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < idata["log_likelihood"].nbytes / 3
    loaded = bihrl.load_result(tmp_path / "fit.nc")
    xr.testing.assert_equal(loaded, idata)
    assert loaded.attrs["format_version"] == 2
    with az.from_netcdf(tmp_path / "fit.nc") as plain:
        xr.testing.assert_equal(az.loo(plain, pointwise=True).elpd_i, az.loo(idata, pointwise=True).elpd_i)
        changed = plain.load()
    changed["log_likelihood"]["walks"] = changed["log_likelihood"]["walks"] - 1
    changed.to_netcdf(tmp_path / "by xarray.nc")
    bihrl.save_result(changed, tmp_path / "by bihrl.nc")
    for name in ("by xarray.nc", "by bihrl.nc"):
        xr.testing.assert_equal(bihrl.load_result(tmp_path / name)["log_likelihood"], changed["log_likelihood"])


def test_large_scores_that_all_differ_are_rounded_and_give_the_same_loo(tmp_path, monkeypatch):
    monkeypatch.setattr(rounding, "_MOST_EXACT", 0)
    idata = with_repeats(4000, 40, 1000)
    scores = idata["log_likelihood"]["walks"].data
    scores[..., 0] = -3 + 1e-7 * scores[..., 0]  # hardly varies
    scores[..., 1] = np.where(scores[..., 1] > -5, -1, -9 + 1e-6 * scores[..., 1])  # nor does this one's tail
    scores[..., -2:] = 0
    scores[0, 0, -1] = -np.inf
    bihrl.save_result(idata, tmp_path / "fit.nc")
    unrounded = idata["posterior"]["theta"].nbytes  # random, so it does not compress
    assert (tmp_path / "fit.nc").stat().st_size - unrounded < scores.nbytes / 3
    loaded = bihrl.load_result(tmp_path / "fit.nc")
    xr.testing.assert_equal(loaded["posterior"], idata["posterior"])
    found = loaded["log_likelihood"]["walks"].data
    np.testing.assert_array_equal(found[..., -2:], scores[..., -2:])
    assert (abs(found[..., :-2] - scores[..., :-2]) <= scores[..., :-2].std(axis=(0, 1)) / 2000).all()
    after, before = (az.loo(own.isel(trajectory=slice(8)), pointwise=True) for own in (loaded, idata))
    np.testing.assert_allclose(after.elpd_i, before.elpd_i, atol=1e-4)
    np.testing.assert_allclose(after.pareto_k, before.pareto_k, atol=0.01)


@pytest.mark.slow
def test_seven_thousand_trajectories_of_which_500_differ_take_under_30_mb(tmp_path):
    idata = with_repeats(4000, 6960, 500)
    bihrl.save_result(idata, tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < 30e6
    xr.testing.assert_equal(bihrl.load_result(tmp_path / "fit.nc"), idata)
