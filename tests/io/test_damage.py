"""Damaged files give one error that names them, or else the right values."""

import tracemalloc

import h5py
import numpy as np
import pytest
import tifffile

import pa_unmix as pu
from pa_unmix import io
from tests.io.general_files import SAVERS, saved
from tests.io.scanner_files import dicom, in_sweeps, ithera, vevo


def dicom_series(folder, cube):
    dicom(folder / "b.dcm", cube[1], [850])
    return dicom(folder / "a.dcm", cube[0], [700])


SCANNERS = {
    "vevo": lambda folder, cube: vevo(folder, *in_sweeps(cube)),
    "ithera": lambda folder, cube: ithera(folder, cube, ultrasound=cube[0]),
    "dicom": dicom_series,
}
OUR_PARSERS = [*SCANNERS, "scan.ome.tif", "plain é.npy", "scan.npz", "bsq.hdr", "plain.nhdr"]


def scan_in(folder, name, cube):
    if name in SCANNERS:
        return SCANNERS[name](folder, cube), {}
    return saved(folder, name, cube[:, 0])


def load(path, options):
    ultrasound = io.read_ultrasound(path)
    return [pu.read(path, **options).values, None if ultrasound is None else ultrasound.values]


@pytest.mark.parametrize("name", [*SCANNERS, *(name for name in SAVERS if "zarr" not in name)])
@pytest.mark.filterwarnings("ignore")
def test_truncation_never_gives_other_values(tmp_path, cube, name):
    path, options = scan_in(tmp_path, name, cube)
    whole, files, errors = load(path, options), io.scan_files(path), []
    for file in files[:3]:
        content = file.read_bytes()
        for length in np.random.default_rng(len(content)).integers(1, len(content), 6):
            file.write_bytes(content[:length])
            try:
                np.testing.assert_equal(load(path, options), whole)
            except pu.InputError as error:
                errors.append(str(error))
        file.write_bytes(content)
    assert errors
    assert all(any(one.name in error for one in (path, *files)) for error in errors)


@pytest.mark.parametrize("name", OUR_PARSERS)
@pytest.mark.filterwarnings("ignore")
def test_corruption_gives_an_input_error_and_no_large_allocation(tmp_path, cube, name):
    path, options = scan_in(tmp_path, name, cube)
    load(path, options)
    random, refused = np.random.default_rng(5), 0
    tracemalloc.start()
    for file in io.scan_files(path):
        content = file.read_bytes()
        for reach in [16, 200, len(content)] * 4:
            damaged = np.frombuffer(content, "u1").copy()
            damaged[random.integers(0, min(reach, len(content)), 2)] = random.choice(
                [0, 57, 255], 2
            )
            file.write_bytes(damaged)
            try:
                load(path, options)
            except pu.InputError:
                refused += 1
        file.write_bytes(content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert refused
    assert peak < 50e6


def test_a_header_that_claims_too_much_is_refused_on_opening(tmp_path, cube):
    path = tmp_path / "a.npy"
    with path.open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (2, 20_000, 20_000)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(pu.InputError, match=r"a.npy: .*needs 6,400,000,128 bytes"):
        pu.read(path, wavelengths="700,800")


@pytest.mark.parametrize(
    ("shape", "limit"),
    [
        ((2, 2049, 1, 4, 4), "2,048"),
        ((10**6 + 1, 2, 1, 4, 4), "1,000,000"),
        ((2, 2, 1, 10**5, 10**5), "1,073,741,824"),
        ((10**10, 2, 1, 4, 4), "16,777,216"),
        (None, "1,000,000 cells"),
    ],
)
def test_a_file_past_a_limit_is_refused_in_little_memory(tmp_path, shape, limit):
    path, reader = (
        (tmp_path / "a.h5", io.read_image) if shape else (tmp_path / "a.csv", io.read_rows)
    )
    if shape:
        with h5py.File(path, "w") as file:
            file.create_dataset("recons/BP/0", shape, "u1", chunks=(1, 1, 1, 4, 4))
    else:
        path.write_bytes(b"7,1\n" * 1_100_000)
    tracemalloc.start()
    with pytest.raises(pu.InputError, match=limit):
        reader(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.empty((2, 2, 2), object))
    with pytest.raises(pu.InputError, match="object values"):
        pu.read(tmp_path / "a.npy", wavelengths="700,800")


def test_entities_are_not_expanded(tmp_path, cube):
    doctype = '<?xml version="1.0"?><!DOCTYPE a [<!ENTITY n "12">]>'
    pamode = vevo(tmp_path, *in_sweeps(cube))
    (tmp_path / "scan.raw.xml").write_text(doctype + "<a>&n;</a>")
    (tmp_path / "a.msot").write_text(doctype + "<a>&n;</a>")
    tifffile.imwrite(tmp_path / "a.tif", cube[0, 0], description=doctype + "<OME>&n;</OME>")
    for path in (pamode, tmp_path / "a.msot", tmp_path / "a.tif"):
        with pytest.raises(pu.InputError, match="entities"):
            pu.read(path)
