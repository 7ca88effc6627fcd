import re
import shutil

import h5py
import numpy as np
import pydicom
import pytest

import pa_unmix as pu
from pa_unmix import io
from pa_unmix.outline import rasterise
from pa_unmix.workflow.recipe import StackSettings
from pa_unmix.workflow.scan import open_scan
from tests.io.scanner_files import BANDS, coded, dicom, in_sweeps, item, ithera, vevo, vevo_binary

B_MODE = {"Samples": 6, "Lines": 4, "Depth-Offset": 4, "Depth": 9, "Width": 6, "Centre": 0}


def test_any_vevo_sibling_opens_the_scan_with_its_ultrasound(tmp_path, cube):
    pa = vevo(tmp_path, *in_sweeps(cube), parameters={f"B-Mode/{k}": v for k, v in B_MODE.items()})
    frames = [np.full((6, 4), number, "u1") for number in range(20)]
    bmode = vevo_binary(tmp_path / "scan.raw.bmode", frames, flags=8, ms=25)
    for path in (pa, bmode, tmp_path / "scan.raw.xml", tmp_path, [pa, bmode]):
        np.testing.assert_array_equal(pu.read(path), cube)
        assert (io.scan_name(path), len(io.scan_files(path))) == ("scan", 3)
    ultrasound = io.read_ultrasound(pa)
    assert ultrasound.values[:, 0, 0].tolist() == [0, 10]
    assert ultrasound.t.equals(pu.read(pa).t)
    assert ultrasound.x.values.tolist() == [-3, -1, 1, 3]
    (tmp_path / "scan.raw.xml").unlink()
    with pytest.raises(pu.InputError, match=r"scan.raw.xml is missing"):
        pu.read(pa)


@pytest.mark.parametrize("sweeps", [4, 80])
@pytest.mark.parametrize("lost", [None, 2, 7, -1, -7])
def test_a_lost_vevo_frame_costs_one_sweep_and_shifts_no_band(tmp_path, sweeps, lost):
    cube = coded(1, rows=3, columns=2) + np.arange(sweeps, dtype="u2")[:, None, None]
    images, bands = (np.delete(part, [] if lost is None else lost, 0) for part in in_sweeps(cube))
    stack = pu.read(vevo(tmp_path, images, bands))
    assert stack.sizes["t"] == sweeps - (lost is not None)
    sweep = stack.values[..., 0, 0] % 1000
    assert (stack.values[..., 0, 0] // 1000 == np.arange(5)[:, None]).all()
    assert (sweep == sweep[0]).all()
    if lost is None:
        assert stack["pulse_energy"].values[:, -1].tolist() == list(15 + 5 * sweeps + np.arange(5))


def test_vevo_volume_scanned_one_band_after_the_other(tmp_path, cube):
    motor = {"3D-Step-Size": "0,25", "3D-Scan-Distance": "0,5"}
    images = cube[::-1].reshape(10, 12, 8)
    path = vevo(tmp_path, images, np.repeat(BANDS[::-1], 2), kind="raw.3d", parameters=motor)
    stack = pu.read(path)
    np.testing.assert_array_equal(stack, cube)
    assert stack.z.values.tolist() == [0, 0.25]


def test_older_vevo_asks_for_its_wavelengths(tmp_path, cube):
    stale = {"Acquisition-Mode": "Spectro", "Wavelength-1": 900, "Wavelength-1-Enable": 1}
    parameters = {f"Pa-Mode/{name}": value for name, value in stale.items()}
    path = vevo(tmp_path, *in_sweeps(cube), version=3, parameters=parameters)
    with pytest.raises(pu.InputError, match=r"--wavelengths.*suggest 700, 730, 760"):
        pu.read(path)
    assert io.read_image(path).dims == ("axis_0", "y", "x")
    np.testing.assert_array_equal(pu.read(path, wavelengths=BANDS), cube)


def test_oxy_hemo_is_maps_and_never_a_stack(tmp_path):
    frame = np.array([np.full((4, 3), 49151), np.full((4, 3), 7)], "u2")
    frame[:, 0, 0] = 0
    path = vevo(tmp_path, [frame], [750])
    so2 = pu.read_maps(path)["so2"].values
    assert np.isnan(so2[0, 0])
    assert so2[1, 1] == pytest.approx(0.75, abs=1e-4)
    assert io.contents(path)[1:4] == ([], None, True)
    with pytest.raises(pu.InputError, match="already unmixed"):
        pu.read(path)


def test_ithera_image_ultrasound_and_region_overlay(tmp_path):
    cube, ultrasound = np.zeros((2, 1, 12, 8)), np.zeros((1, 40, 20))
    cube[..., 2, 5] = 1  # at y = -0.35 and x = 0.15 mm
    ultrasound[:, 12:14, 12:14] = 1
    box = {"pos": "Point(0.0001, -0.0004)", "size": "Size(0.0001, 0.0001)"}
    folder = ithera(tmp_path, cube, ultrasound=ultrasound, rois=[(1, box)])
    stack = pu.read(folder / "RECONs/guid-0.bin")
    for image in (stack[0], io.read_ultrasound(folder / "Scan_7.us")):
        centre = [float((image * image[dim]).sum() / image.sum()) for dim in "yx"]
        assert centre == pytest.approx([-0.35, 0.15])
    np.testing.assert_array_equal(rasterise(io.read_outlines(folder)[0].vertices, stack), stack[0])

    resized = open_scan(folder, given=StackSettings(pixel_mm=0.3))
    echo = resized.ultrasound
    assert [(echo * echo[d]).sum() / echo.sum() for d in "yx"] == pytest.approx([0.6, 1.5])
    inside = rasterise(resized.notes.outlines[0].vertices, resized.stack)
    np.testing.assert_array_equal(inside, stack[0])


def test_an_older_ithera_volume_needs_its_axes_named(tmp_path):
    cube = coded(1, rows=12, columns=4)
    header = ithera(tmp_path, cube) / "Scan_7.msot"
    older = "<Resolution>4</Resolution><Roi>0.002</Roi><NumOfFrames>3</NumOfFrames>"
    probe = "<HARDWARE-DESC><TRANSDUCER>msot3</TRANSDUCER></HARDWARE-DESC><ScanNode>"
    text = re.sub("<FIELD-OF-VIEW>.*</FIELD-OF-VIEW>", older, header.read_text("ascii"))
    header.write_text(text.replace("<ScanNode>", probe), "ascii")
    cube.astype("<f8").tofile(header.parent / "RECONs/guid-0.bin")
    with pytest.raises(pu.InputError, match="--dims wavelength,z,y,x"):
        pu.read(header)
    stack = pu.read(header, dims="wavelength,z,y,x")
    np.testing.assert_array_equal(stack, cube.reshape(5, 3, 4, 4))
    assert ("z" in stack.coords, stack.x[1] - stack.x[0]) == (False, 0.5)


def test_ithera_stage_positions_become_slices(tmp_path):
    cube = coded(5)
    turned = {"type": "Ellipse", "pos": "(0, 0)", "size": "(0.002, 0.001)", "angle": 90}
    folder = ithera(tmp_path, cube, stage_mm=[51, 50, 51.001, 50, 51], rois=[(1, turned)])
    stack = pu.read(folder, lazy=False)
    np.testing.assert_array_equal(stack, cube[:, [[1, 0], [3, 2]]])
    assert (stack.t.values.tolist(), stack.z.values.tolist()) == ([0, 1], [50, 51])
    assert "left out" in stack.attrs["note"]
    [outline] = io.read_outlines(folder)
    assert outline.z == 1
    assert outline.vertices.mean(0) == pytest.approx([1, -0.5])


def test_several_ithera_reconstructions_need_a_choice(tmp_path, cube):
    folder = ithera(tmp_path, cube, names=("BP", "MB"))
    with pytest.raises(pu.InputError, match=r"--dataset: 'BP', 'MB'"):
        pu.read(folder)
    np.testing.assert_array_equal(pu.read(folder, dataset="MB"), cube + 1)
    np.testing.assert_array_equal(io.read_image(folder), cube)
    shutil.rmtree(folder / "RECONs")
    with pytest.raises(pu.InputError, match=r"guid-1.bin is missing"):
        pu.read(folder, dataset="MB")


@pytest.mark.parametrize("single", [2, 3])
def test_patato_rows_are_flipped_with_their_regions(tmp_path, cube, single):
    with h5py.File(tmp_path / "scan.H5", "w") as file:
        file["wavelengths"], file["Z-POS"] = BANDS, [[3.0] * 5, [2.0] * 5]
        for number in ("2", "10ICG"):
            file[f"recons/BP/{number}"] = np.expand_dims(cube.swapaxes(0, 1), single) * len(number)
        spans = {"X": 0.0007, "YZ"[single - 2]: 0.0011, "ZY"[single - 2]: 0}
        attrs = {f"RECONSTRUCTION_FIELD_OF_VIEW_{axis}": span for axis, span in spans.items()}
        file["recons/BP/10ICG"].attrs.update(attrs)
        file["rois/tumour_left/0"] = np.array([[0, 5], [1, 5], [1, 6], [0, 6]]) * 1e-4
        file["rois/tumour_left/0"].attrs["z"] = 3.0
    stack = pu.read(tmp_path / "scan.H5")
    np.testing.assert_array_equal(stack, cube[:, ::-1, ::-1] * 5)
    [outline] = io.read_outlines(tmp_path / "scan.H5")
    assert (outline.name, outline.z) == ("tumour_left", 1)
    assert np.argwhere(rasterise(outline.vertices, stack)).tolist() == [[0, 4]]


def test_simpa_bands_are_sorted_as_numbers(tmp_path, cube):
    with h5py.File(tmp_path / "sim.hdf5", "w") as file:
        file["settings/Settings/voxel_spacing_mm"] = 0.5
        for band, volume in zip((900, 1000), cube, strict=False):
            name = f"simulations/optical_forward_model_output/initial_pressure/{band}"
            file[name] = volume.transpose(2, 0, 1)
        file["simulations/simulation_properties/oxy"] = np.full((8, 2, 12), 0.7)
        file["simulations/simulation_properties/bvf"] = np.indices((8, 2, 12))[2]
    stack = pu.read(tmp_path / "sim.hdf5")
    np.testing.assert_array_equal(stack, cube[:2])
    so2 = pu.read_maps(tmp_path / "sim.hdf5")["so2"]
    assert so2.dims == stack.dims[1:] == ("z", "y", "x")
    np.testing.assert_array_equal(so2[0, :2, 0], [np.nan, 0.7])


def test_dicom_gathers_its_own_siblings_and_applies_their_scales(tmp_path, cube):
    mapping = [item(RealWorldValueSlope=0.5, RealWorldValueIntercept=1.0)]
    dicom(tmp_path / "pa_1.dcm", cube[1], [850], shared={"RealWorldValueMappingSequence": mapping})
    packed = pydicom.dcmread(dicom(tmp_path / "pa_2", cube[0], [700], RescaleSlope=2))
    packed.compress(pydicom.uid.RLELossless)
    packed.save_as(tmp_path / "pa_2")
    dicom(tmp_path / "other.dcm", cube[2], [760], scan="1.2.4")
    dicom(tmp_path / "us.dcm", cube[3], [], SOPClassUID="1.2.840.10008.5.1.4.1.1.6.2")
    stack = pu.read(tmp_path / "pa_2")
    np.testing.assert_array_equal(stack, [cube[0] * 2, cube[1] * 0.5 + 1])
    assert stack.name == io.scan_name(tmp_path / "pa_1.dcm") == "pa"
    np.testing.assert_array_equal(io.read_ultrasound(tmp_path / "pa_2"), cube[3])
    with pytest.raises(pu.InputError, match="2 photoacoustic scans"):
        pu.read(tmp_path)


def test_dicom_result_is_a_fraction(tmp_path):
    percent = item(RealWorldValueSlope=0.1, MeasurementUnitsCodeSequence=[item(CodeValue="%")])
    shared = {
        "RealWorldValueMappingSequence": [percent],
        "ImageDataTypeSequence": [item(ImageDataTypeCodeSequence=[item(CodeValue="110819")])],
    }
    path = dicom(tmp_path / "so2.dcm", np.full((2, 4, 3), 750, "u2"), [750, 850], shared=shared)
    np.testing.assert_allclose(pu.read_maps(path)["so2"], 0.75)
    with pytest.raises(pu.InputError, match="read_maps"):
        pu.read(path)
