import os
import pickle
import subprocess
import sys

import h5py
import nibabel
import nrrd
import numpy as np
import PIL.Image
import psutil
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import pa_unmix as pu
from pa_unmix import io
from pa_unmix.io.sources import Strided, Taken, Transposed
from tests.io.general_files import SAVERS, saved
from tests.io.scanner_files import BANDS, coded


@pytest.mark.parametrize("name", SAVERS)
def test_every_format_gives_the_same_stack(tmp_path, cube, name):
    path, options = saved(tmp_path, name, cube[:, 1])
    assert io.can_read(path)
    stack = pu.read(path, **options)
    assert stack.dims == ("wavelength", "y", "x")
    assert stack["wavelength"].values.tolist() == BANDS
    assert stack.attrs["source"] == str(path)
    block = pickle.loads(pickle.dumps(stack.data)).to_delayed().item().compute()
    assert (block.flags.c_contiguous, block.dtype) == (True, np.uint16)
    for values in (block, stack.values, pu.read(path, lazy=False, **options).data):
        np.testing.assert_array_equal(values, cube[:, 1])
    held = [*psutil.Process().open_files(), *getattr(psutil.Process(), "memory_maps", list)()]
    assert str(tmp_path) not in repr(held)  # Windows could neither move nor delete such a file
    assert io.read_image(path).size == stack.size
    assert ("Needs" in dict(io.describe(path))) == bool(options)


@pytest.mark.parametrize("shape", [(3, 6, 4), (3, 3, 3), (4, 9, 4), (3, 1, 5), (2, 7, 3)])
@pytest.mark.parametrize("name", ["a.npy", "a.tif"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_bands_come_first_in_a_plain_array(tmp_path, shape, name):
    array = np.random.default_rng(0).random(shape)
    (np.save if name == "a.npy" else tifffile.imwrite)(tmp_path / name, array)
    stack = pu.read(tmp_path / name, wavelengths=[900, 800, 700, 600][: len(array)])
    np.testing.assert_array_equal(stack, array[::-1])


def test_what_is_missing_is_asked_for(tmp_path, cube):
    path = tmp_path / "a.npy"
    np.save(path, cube.transpose(2, 3, 0, 1))
    assert io.read_image(path).dims == ("axis_0", "axis_1", "axis_2", "axis_3")
    for options, message in [
        ({}, r"a.npy: .*--wavelengths.*--dims"),
        ({"wavelengths": BANDS}, r"\(12, 8, 5, 2\).*--dims"),
        ({"wavelengths": BANDS, "dims": "y,x,wavelength"}, "do not fit"),
        ({"wavelengths": BANDS[:4], "dims": "y,x,wavelength,t"}, "4 wavelengths for 5 bands"),
        ({"wavelengths": [0.7, 0.8]}, "micrometres"),
    ]:
        with pytest.raises(pu.InputError, match=message):
            pu.read(path, **options)
    names = {"axis_0": "y", "axis_1": "x", "axis_2": "wavelength", "axis_3": "z"}
    for dims in (names, list(names.values())):
        stack = pu.read(path, wavelengths="700,730,760,800,850", dims=dims, pixel_mm=0.5)
        np.testing.assert_array_equal(stack, cube)
        assert (stack.dims[1], stack.x[1]) == ("z", 0.5)


def test_the_files_order_of_bands_wins_over_the_users_list(tmp_path, cube):
    np.savez(tmp_path / "a.npz", pa=cube[::-1, 0], wavelengths=BANDS[::-1])
    np.testing.assert_array_equal(pu.read(tmp_path / "a.npz", wavelengths=BANDS), cube[:, 0])


def test_several_arrays_need_a_choice(tmp_path, cube):
    np.savez(tmp_path / "a.npz", before=cube[:, 0], after=cube[:, 1], wavelengths=BANDS)
    with pytest.raises(pu.InputError, match="'before', 'after'"):
        pu.read(tmp_path / "a.npz")
    np.testing.assert_array_equal(pu.read(tmp_path / "a.npz", dataset="after"), cube[:, 1])


def test_a_folder_is_sorted_by_number_and_strays_are_left_out(tmp_path, cube):
    files = [tmp_path / f"m2_{band}nm_v1.tif" for band in (950, 1000, 1064)]
    for file, frames in zip(files, cube, strict=False):
        tifffile.imwrite(file, frames, imagej=True, metadata={"axes": "TYX", "finterval": 2})
    tifffile.imwrite(tmp_path / "ultrasound.tif", cube[0, 0, :5])
    for path in (tmp_path, files[::-1]):
        stack = pu.read(path)
        np.testing.assert_array_equal(stack, cube[:3])
        assert (stack["wavelength"][-1], stack["t"][1]) == (1064, 2)
    assert io.scan_name(files) == stack.name == "m2"


def test_a_tiff_with_two_series_needs_a_choice(tmp_path, cube):
    for series in (cube[:, 0], cube[:, 1]):
        tifffile.imwrite(tmp_path / "a.tif", series, append=True)
    assert io.datasets(tmp_path / "a.tif") == ["series 0", "series 1"]
    stack = pu.read(tmp_path / "a.tif", wavelengths=BANDS, dataset="series 1")
    np.testing.assert_array_equal(stack, cube[:, 1])


def test_a_counter_is_no_wavelength(tmp_path, cube):
    for number, image in enumerate(cube[:, 0], 998):
        tifffile.imwrite(tmp_path / f"IMG_{number}.tif", image)
    with pytest.raises(pu.InputError, match="does not state its wavelengths"):
        pu.read(tmp_path)
    np.testing.assert_array_equal(pu.read(tmp_path, wavelengths=BANDS), cube[:, 0])


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg"])
def test_colour_previews_are_refused(tmp_path, name):
    PIL.Image.new("RGB", (9, 7)).save(tmp_path / name)
    with pytest.raises(pu.InputError, match="colour preview"):
        pu.read(tmp_path / name, wavelengths=BANDS[:3])


def test_chunks_are_whole_frames_and_follow_the_files_own(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("tiny", (50_000, 5, 8, 8), "f4")
        file.create_dataset("large", (50, 5, 512, 512), "f4", chunks=(4, 1, 64, 64))
    options = {"wavelengths": BANDS, "dims": "t,wavelength,y,x"}
    assert pu.read(tmp_path / "a.h5", dataset="tiny", **options).data.numblocks == (1, 16, 1, 1)
    assert pu.read(tmp_path / "a.h5", dataset="large", **options).data.chunksize == (5, 4, 512, 512)


def test_graph_keys_follow_the_file_and_the_options(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, coded(1, 2, 2, 2)[:, 0])
    names = [pu.read(path, wavelengths=w).data.name for w in ("700,800", "700,800", "800,700")]
    names.append(pu.read(path, wavelengths="700,800", dims="y,x,wavelength").data.name)
    os.utime(path, (0, 0))
    names.append(pu.read(path, wavelengths="700,800").data.name)
    assert names[0] == names[1]
    assert len(set(names)) == 4


def test_assigning_to_a_lazy_stack_shows_in_its_values(tmp_path, cube):
    stack = pu.read(saved(tmp_path, "scan.npz", cube[:, 0])[0])
    stack[0] = 7
    assert (stack.values[0] == 7).all()


@given(st.data())
def test_any_box_of_any_view_equals_numpys(tmp_path_factory, data):
    shape = data.draw(st.permutations([3, 7, data.draw(st.sampled_from([1, 256, 9000]))]))
    array = (
        np.random.default_rng(0)
        .integers(0, 999, shape)
        .astype(data.draw(st.sampled_from("<>")) + "u2")
    )
    path = tmp_path_factory.mktemp("box") / "raw"
    array.tofile(path)
    order, axis = data.draw(st.permutations(range(3))), data.draw(st.integers(0, 2))
    expected = array.transpose(order)
    number = st.integers(0, expected.shape[axis] - 1)
    table = data.draw(st.lists(st.tuples(number, number), min_size=1, max_size=3))
    source = Taken(Transposed(Strided(path, 0, shape, array.dtype), order), table, axis)
    start = [data.draw(st.integers(0, size - 1)) for size in source.shape]
    expected = expected.take(table, axis)[tuple(slice(first, None) for first in start)]
    out = np.empty(expected.shape, source.dtype)
    source.fill(out, start)
    np.testing.assert_array_equal(out, expected)


def test_asking_whether_a_file_can_be_read_loads_no_numerical_library(tmp_path):
    (tmp_path / "a.raw.3d.PAMODE").touch()
    code = (
        "import sys; from pa_unmix import io; assert io.can_read(sys.argv[1]) and io.PATTERNS;"
        "assert io.scan_name(sys.argv[1]) == 'a' and 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.raw.3d.PAMODE"], check=True)


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"metadata": None}])
def test_pages_are_one_array_only_if_they_are_alike(tmp_path, count, options):
    images = coded(1, count)[:, 0]
    for name, pages in {"alike.tif": images, "preview.tif": [*images, images[0, ::2]]}.items():
        with tifffile.TiffWriter(tmp_path / name) as file:
            for number, page in enumerate(pages):
                file.write(page, software="x" * 2 * (number == 20), **options)
    np.testing.assert_array_equal(io.read_image(tmp_path / "alike.tif"), images)
    assert len(io.datasets(tmp_path / "preview.tif")) > 1


def test_stored_calibrations_are_applied(tmp_path, cube):
    signed = cube[:, 0].astype(int) - 100
    metadata = {"axes": "CYX", "cf": 0, "c0": -32768.0, "c1": 1.0}
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, (signed + 32768).astype("u2"), imagej=True, metadata=metadata)
    np.testing.assert_array_equal(pu.read(path, wavelengths=BANDS), signed)
    tifffile.imwrite(path, cube[:, 0], imagej=True, metadata=metadata | {"cf": 4})
    with pytest.raises(pu.InputError, match="calibrated"):
        pu.read(path, wavelengths=BANDS)

    header = saved(tmp_path, "bip.hdr", cube[:, 0])[0]
    text = header.read_text("ascii")
    header.write_text(text + "; Müller\nData Gain Values = {1, 2,\n 3, 4, 5}\n", "cp1252")
    np.testing.assert_array_equal(pu.read(header), cube[:, 0] * np.c_[1:6][..., None])
    header.write_text(text.replace("Micrometers", "Wavenumber"), "ascii")
    with pytest.raises(pu.InputError, match="does not state its wavelengths"):
        pu.read(header)


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd"])
@pytest.mark.parametrize(
    ("plane", "upright"),
    [
        ([[1, 0], [0, 1]], True),
        ([[-1, 0], [0, -1]], True),
        ([[0, 1], [1, 0]], False),
        ([[1, 0], [0, -1]], False),
    ],
)
def test_a_turned_image_needs_its_axes_named(tmp_path, cube, name, plane, upright):
    matrix, path = np.eye(4), tmp_path / name
    matrix[:2, :2] = np.multiply(plane, [0.2, 0.1])
    if name == "a.nii":
        image = nibabel.Nifti1Image(cube[:, 0].T, matrix)
        image.header.set_xyzt_units("mm")
        nibabel.save(image, path)
    else:
        space = {"space": "RAS", "space directions": matrix[:3, :3].T, "space units": ["mm"] * 3}
        nrrd.write(str(path), cube[:, 0].T, space)
    if not upright:
        with pytest.raises(pu.InputError, match=r"which way is depth.*--dims x,y,wavelength"):
            pu.read(path, wavelengths=BANDS)
    stack = pu.read(path, wavelengths=BANDS, dims=None if upright else "x,y,wavelength")
    np.testing.assert_array_equal(stack, cube[:, 0])
    assert [stack.y[1], stack.x[1]] == pytest.approx([0.1, 0.2])


def test_a_placeholder_is_no_pixel_size(tmp_path, cube):
    image = nibabel.Nifti1Image(cube[:, 0].T, np.eye(4))
    image.header.set_xyzt_units("mm")
    nibabel.save(image, tmp_path / "a.nii")
    assert "y" not in pu.read(tmp_path / "a.nii", wavelengths=BANDS).coords


def test_a_corrected_wavelength_never_shifts_the_others(tmp_path, cube):
    np.savez(tmp_path / "a.npz", pa=cube[:3, 0], wavelengths=[800, 700, 760])
    with pytest.raises(pu.InputError, match="file's order"):
        pu.read(tmp_path / "a.npz", wavelengths=[700, 750, 800])
    stack = pu.read(tmp_path / "a.npz", wavelengths=[800, 700, 750])
    np.testing.assert_array_equal(stack, cube[[1, 2, 0], 0])


@pytest.mark.parametrize("name", ["a.tif", "a.npy", "a.h5"])
@pytest.mark.parametrize("dims", ["t,wavelength,y,x", "wavelength,t,y,x"])
def test_a_run_of_pages_is_cut_into_sweeps_as_named(tmp_path, name, dims):
    series = coded(len(BANDS), 5)
    pages = np.concatenate(series.swapaxes(0, 1) if dims[0] == "t" else series)
    path = tmp_path / name
    if name == "a.h5":
        with h5py.File(path, "w") as file:
            file["pages"] = pages
    else:
        (tifffile.imwrite if name == "a.tif" else np.save)(path, pages)
    with pytest.raises(pu.InputError, match=r"5 sweeps.*--dims t,wavelength,y,x"):
        pu.read(path, wavelengths=BANDS)
    stack = pu.read(path, wavelengths=BANDS, dims=dims)
    np.testing.assert_array_equal(stack.values, series)
    np.testing.assert_array_equal(stack[1, 3], series[1, 3])
