import json
from pathlib import Path

import dask
import dask.array as da
import h5py
import ngff_zarr
import numpy as np
import pytest
import scipy.io
import tifffile
import xarray as xr

import pa_unmix as pu
from pa_unmix import io
from pa_unmix.io.formats.ome_zarr import OurArray
from pa_unmix.io.sources import Strided
from pa_unmix.io.writers import matlab
from pa_unmix.stack import axis
from tests.io.scanner_files import BANDS

ENDINGS = [".ome.zarr", ".ome.tif", ".mat"]
NAMES = ["HbO2", '<é> & "=1+1"']


@pytest.fixture
def maps():
    random = np.random.default_rng(0)
    amounts = random.random((2, 5, 2, 6, 3), "f4")
    amounts[..., 0, 0] = np.nan
    grid = ("t", "z", "y", "x")
    return xr.Dataset(
        {
            "abundance": (("component", *grid), amounts, {"limit": np.inf, "bands": [1, 2]}),
            "so2": (grid, amounts[0] / 2, {"units": "1"}),
            "mask": (("y", "x"), amounts[0, 0, 0] > 0.5),
            "spectra": (("component", "wavelength"), [[1, np.nan], [3, 4]]),
        },
        {
            "component": NAMES,
            "absorber": ("component", ["HbO2", ""]),
            "source_y": ("component", [np.nan, 2.0]),
            "wavelength": axis("wavelength", [700, 850]),
            "t": axis("t", [0, 1, 2.5, 3, 9]),
            "y": axis("y", 5 + 0.1 * np.arange(6)),
            "x": axis("x", 0.2 * np.arange(3)),
        },
        {"recipe": 'name = "<µ &amp; \\>"\n', "version": "0.1.0"},
    )


@pytest.mark.parametrize("ending", [*ENDINGS, ".v73.mat"])
@pytest.mark.parametrize("chunks", [None, {"t": (1, 3, 1), "y": 4}])
def test_maps_come_back_whole(tmp_path, monkeypatch, maps, ending, chunks):
    monkeypatch.setattr(matlab, "LARGEST_V5_BYTES", 0 if "v73" in ending else 2**30)
    monkeypatch.setattr("pa_unmix.io.writers.streaming._SMALLEST_BLOCK_BYTES", 1)
    path = tmp_path / "new folder" / f"é{ending}"
    pu.write(maps.assign(so2=maps["so2"].chunk(chunks)) if chunks else maps, path)
    restored = pu.read_maps(path)
    xr.testing.assert_identical(restored, maps)
    assert dict(restored.dtypes) == dict(maps.dtypes)
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(pu.InputError, match="holds maps"):
        pu.read(path)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("part", [{}, {"t": [0]}, {"t": 1, "z": 0, "x": [0]}, {"component": [0]}])
def test_one_map_of_any_shape(tmp_path, maps, ending, part):
    one = maps["abundance"].isel(part).astype(float).T
    pu.write(one, tmp_path / f"a{ending}")
    xr.testing.assert_identical(pu.read_maps(tmp_path / f"a{ending}")["abundance"], one)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_stack_can_be_read_again_and_is_never_replaced_by_its_maps(tmp_path, cube, maps, ending):
    stack = pu.as_stack(cube, BANDS, dims=("wavelength", "t", "y", "x"), pixel_mm=0.1)
    stack = stack.assign_coords(pulse_energy=(("wavelength", "t"), np.ones((5, 2))))
    path = tmp_path / f"scan{ending}"
    pu.write(stack, path)
    xr.testing.assert_identical(pu.read(path), stack.rename("scan").assign_attrs(source=str(path)))
    assert not io.contents(path).has_maps
    pu.write(pu.read(path), tmp_path / "copy.ome.tif")
    assert tmp_path.name.encode() not in (tmp_path / "copy.ome.tif").read_bytes()
    for result in (maps, pu.read(path)[:2]):
        with pytest.raises(pu.InputError, match="is a scan"):
            pu.write(result, path)


def test_other_programs_open_the_results(tmp_path, monkeypatch, maps):
    labels = [*NAMES, "so2", "mask"]
    for ending in ENDINGS:
        pu.write(maps, tmp_path / f"a{ending}")
    multiscales = ngff_zarr.from_ngff_zarr(str(tmp_path / "a.ome.zarr"))
    image = multiscales.images[0]
    assert [channel.label for channel in multiscales.metadata.omero.channels] == labels
    assert (image.scale["y"], image.translation["y"]) == pytest.approx((0.1, 5))
    assert (image.axes_units["x"], image.axes_units.get("z")) == ("millimeter", None)
    np.testing.assert_array_equal(image.data[:, 2], maps["so2"])
    json.loads((tmp_path / "a.ome.zarr/zarr.json").read_text(), parse_constant=pytest.fail)

    with tifffile.TiffFile(tmp_path / "a.ome.tif") as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        np.testing.assert_array_equal(file.asarray()[:, 2], maps["so2"])
    assert [channel["Name"] for channel in pixels["Channel"]] == labels
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeXUnit"]) == (0.2, "mm")

    in_matlab = maps["abundance"].transpose("y", "x", "component", "z", "t")
    np.testing.assert_array_equal(scipy.io.loadmat(tmp_path / "a.mat")["abundance"], in_matlab)
    monkeypatch.setattr(matlab, "LARGEST_V5_BYTES", 0)
    pu.write(maps, tmp_path / "a.mat")
    assert scipy.io.matlab.matfile_version(tmp_path / "a.mat") == (2, 0)
    with h5py.File(tmp_path / "a.mat") as file:
        np.testing.assert_array_equal(file["abundance"][()].T, in_matlab)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_failed_or_cancelled_write_leaves_the_earlier_result(tmp_path, maps, ending):
    path = tmp_path / f"a{ending}"
    pu.write(maps, path)

    def cancel(label, done, total):
        if done:
            raise pu.Cancelled

    lazy = maps.chunk({"t": 1})
    broken = da.map_blocks(lambda block: 1 / 0, lazy["so2"].data, meta=np.empty((0,) * 4, "f4"))
    with pytest.raises(ZeroDivisionError):
        pu.write(lazy["so2"].copy(data=broken), path)
    with pytest.raises(pu.Cancelled), pu.reporting(cancel):
        pu.write(lazy["so2"], path)
    with pytest.raises(pu.InputError, match="earlier result"):
        pu.write(lazy, path, overwrite=False)
    assert list(tmp_path.iterdir()) == [path]
    xr.testing.assert_identical(pu.read_maps(path), maps)
    pu.write(pu.read_maps(path)[["so2"]], path)
    xr.testing.assert_identical(pu.read_maps(path), maps[["so2"]])


def test_foreign_files_are_never_replaced(tmp_path, cube, maps):
    tifffile.imwrite(tmp_path / "a.ome.tif", cube)
    (tmp_path / "a.ome.zarr").mkdir()
    (tmp_path / "a.ome.zarr/notes.txt").write_text("mine")
    for name in ("a.ome.tif", "a.ome.zarr"):
        with pytest.raises(pu.InputError, match="not a result"):
            pu.write(maps, tmp_path / name)


def test_a_partial_copy_is_refused(tmp_path, maps):
    path = tmp_path / "a.ome.zarr"
    pu.write(maps, path)
    chunk = path / "0/c.0.2.0.0.0"
    chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(pu.InputError, match=r"a.ome.zarr: .*truncated"):
        pu.read_maps(path).compute()
    chunk.unlink()
    with pytest.raises(pu.InputError, match=r"a.ome.zarr: .*missing"):
        pu.read_maps(path).compute()


@pytest.fixture
def unmixed(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((5, 5, 512, 256), "f4"))
    stack = pu.read(tmp_path / "a.npy", wavelengths=BANDS, dims="t,wavelength,y,x")
    return xr.Dataset(
        {"abundance": stack[:2].rename(wavelength="component"), "thb": stack.sum("wavelength")}
    )


@pytest.mark.parametrize(("ending", "kinds"), list(zip(ENDINGS, (1, 2, 3), strict=True)))
def test_each_frame_is_read_once_for_the_maps_and_what_goes_alongside(
    tmp_path, monkeypatch, unmixed, ending, kinds
):
    reads, fill, progress = [], Strided.fill, []
    total = unmixed["thb"].sum(("y", "x"))
    expected = total.values

    def counted(source, out, start):
        reads.extend([start[0]] * (source.path.suffix == ".npy"))
        fill(source, out, start)

    monkeypatch.setattr(Strided, "fill", counted)
    delayed = dask.delayed(np.sum)(total.data.to_delayed(optimize_graph=False)[0])
    alongside = [total.data, total, delayed][:kinds]
    with pu.reporting(lambda label, *counts: progress.append(counts)):
        results = pu.write(unmixed, tmp_path / f"a{ending}", alongside=alongside)
    assert sorted(reads) == [0, 1, 2, 3, 4]
    np.testing.assert_array_equal(results[0], expected)
    assert progress[:6] == [(done, 5) for done in range(6)]


def test_a_cluster_writes_the_same(tmp_path, unmixed):
    distributed = pytest.importorskip("distributed")
    expected, progress = unmixed.compute(), []
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options = {"processes": False, "n_workers": 2, **loopback}
    with distributed.Client(**options), pu.reporting(lambda *step: progress.append(step[1:])):
        for ending in ENDINGS:
            [peak] = pu.write(
                unmixed, tmp_path / f"a{ending}", alongside=[unmixed["thb"].data.max()]
            )
            xr.testing.assert_identical(pu.read_maps(tmp_path / f"a{ending}").compute(), expected)
    assert (peak, progress[-1]) == (expected["thb"].max(), (5, 5))


def test_a_file_that_is_held_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    path, replace, refusals = tmp_path / ("long" * 40 + ".csv"), Path.replace, [2]

    def as_on_windows(source, target):
        if refusals[0]:
            refusals[0] -= 1
            raise PermissionError(13, "Access is denied", str(source))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr("pa_unmix.io.atomic._WAITS_SECONDS", (0, 0))
    with io.atomic_path(path) as scratch:
        assert len(str(scratch)) < len(str(path)) + 25
        scratch.write_bytes(b"first")
    refusals[0] = 3
    with pytest.raises(pu.InputError, match="Close it"), io.atomic_path(path) as scratch:
        scratch.write_bytes(b"second")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"first")


def test_any_box_of_our_zarr_is_what_zarr_reads(tmp_path, monkeypatch, maps):
    monkeypatch.setattr("pa_unmix.io.writers.streaming._SMALLEST_BLOCK_BYTES", 1)
    pu.write(maps.chunk({"t": 2}), tmp_path / "a.ome.zarr")
    source, out = OurArray(tmp_path / "a.ome.zarr/0"), np.empty((4, 2, 1, 3, 2), "f4")
    source.fill(out, (1, 1, 1, 2, 1))
    np.testing.assert_array_equal(out, source.array[1:, 1:3, 1:, 2:5, 1:])
