import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.optimize import nnls

import pa_unmix as pu
from pa_unmix.outline import Outline, rasterise
from pa_unmix.simulate.tumour import tumour
from pa_unmix.workflow import cluster
from pa_unmix.workflow.notes import Notes
from pa_unmix.workflow.regions.measure import measure_response
from pa_unmix.workflow.regions.response import RegionSettings, change_map

BANDS = [700, 730, 760, 800, 850]
OXY, DEOXY, DYE = pu.library(["HbO2", "Hb", "ICG"], BANDS).values
NO_MASK = pu.Recipe(mask={"method": "none"})
OVER_TIME = ("wavelength", "t", "y", "x")


def blood(so2):
    return np.multiply.outer(OXY, so2) + np.multiply.outer(DEOXY, 1 - np.asarray(so2))


def box(name, top, left, bottom, right, z=None):
    return Outline(name, np.array([[top, left], [top, right], [bottom, right], [bottom, left]]), z)


@pytest.fixture
def stays_lazy(monkeypatch):
    monkeypatch.setattr(cluster, "SMALL_BYTES", 0)


@pytest.mark.parametrize(
    ("kind", "noise"),
    [("signed", 0.02), ("signed", 0.3), ("signed", 1), ("envelope", 0.02), ("envelope", 0.2)],
)
def test_a_loose_outline_reports_the_true_step(kind, noise):
    rng = np.random.default_rng(1)
    inside, labels = np.zeros((2, 80, 80), int)
    inside[10:60, 10:40] = labels[10:60, 10:60] = 1
    signal = blood(np.repeat([0.5, 0.65], 48))[..., None, None] * inside
    real, imaginary = noise * signal.max() * rng.standard_normal((2, *signal.shape)) / 1.5
    cube = signal + real if kind == "signed" else np.hypot(signal + real, imaginary)
    table = pu.measure_regions(pu.as_stack(cube, BANDS, dims=OVER_TIME), labels)
    assert table["so2"][48:].mean() - table["so2"][:48].mean() == pytest.approx(0.15, abs=0.008)
    assert table["pixels_used"].nunique() == 1
    assert table["pixels_used"][0] / table["pixels"][0] == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize("chunks", [None, {"t": 2, "z": 1}, {"z": 2, "y": 5, "wavelength": 2}])
def test_the_table_equals_a_plain_calculation(chunks, stays_lazy):
    rng = np.random.default_rng(0)
    cube = blood(rng.random((3, 5, 9, 11))) + rng.normal(0, 0.02, (5, 3, 5, 9, 11))
    cube[2, 1, 3, 4, 4] = np.nan
    labels = rng.choice([0, 2, 7], (5, 9, 11))
    labels[3, 4, 4] = 2
    stack = pu.as_stack(
        cube, BANDS, dims=("wavelength", "t", "z", "y", "x"), pixel_mm=(2, 0.5, 0.1)
    )
    table = pu.measure_regions(stack.chunk(chunks) if chunks else stack, labels, NO_MASK)
    pixel_so2 = pu.unmix(stack, NO_MASK)["so2"].values

    assert list(zip(table["region"], table["t"], strict=True)) == [
        (region, t) for region in (2, 7) for t in range(3)
    ]
    for row in table.itertuples():
        spectra = cube[:, row.t, labels == row.region]
        finite = spectra[:, np.isfinite(spectra).all(axis=0)]
        amounts = nnls(np.c_[OXY, DEOXY], finite.mean(axis=1))[0]
        quartiles = np.nanquantile(pixel_so2[row.t, labels == row.region], [0.25, 0.5, 0.75])
        assert (row.pixels, row.pixels_used) == (spectra.shape[1], finite.shape[1])
        assert row.valid_fraction == finite.size / spectra.size
        assert row.volume_mm3 == pytest.approx(0.1 * row.pixels)
        found = [row.HbO2, row.Hb, row.thb, row.so2]
        assert found == pytest.approx([*amounts, amounts.sum(), amounts[0] / amounts.sum()], 1e-5)
        assert [row.so2_median, row.so2_iqr] == pytest.approx(
            [quartiles[1], quartiles[2] - quartiles[0]], abs=1e-4
        )


def test_outlines_may_overlap_and_join_by_name_under_any_offset():
    so2 = np.tile(np.linspace(0.1, 0.9, 30), (20, 1))
    stack = pu.as_stack(blood(so2), BANDS, pixel_mm=(0.2, 0.1))
    stack = stack.assign_coords(y=stack.y - 7, x=stack.x + 3)
    slanted = Outline("b", np.array([[-9, 3.2], [-5.1, 7], [-4.03, 3.71]]))
    outlines = [
        box("a", -6, 3.5, -5, 4),
        slanted,
        box("a", -5.4, 3.8, -4, 4.5, z=0),
        box("c", 9, 9, 10, 10),
    ]
    table = pu.measure_regions(stack, outlines, NO_MASK).set_index("region")
    first, second, third, _ = (rasterise(outline.vertices, stack) for outline in outlines)
    for name, inside in (("a", first | third), ("b", second)):
        assert table.loc[name, "area_mm2"] == pytest.approx(0.02 * inside.sum())
        assert table.loc[name, "so2"] == pytest.approx(so2[inside].mean(), abs=1e-5)
    assert table.loc["c", "pixels"] == 0
    assert np.isnan(table.loc["c", "so2"])


def test_outlines_of_one_name_on_one_slice_stay_apart():
    stack = pu.as_stack(blood(np.full((6, 6), 0.5)), BANDS)
    table = pu.measure_regions(stack, [box("a", 0, 0, 1, 1), box("a", 2, 2, 4, 4)], NO_MASK)
    assert table[["region", "pixels"]].values.tolist() == [["a (1)", 4], ["a (2)", 9]]


def test_outlines_on_slices_make_a_volume(stays_lazy):
    so2 = np.broadcast_to(np.linspace(0.1, 0.9, 40)[:, None, None], (40, 6, 6))
    stack = pu.as_stack(blood(so2), BANDS, dims=("wavelength", "z", "y", "x")).chunk(z=1)
    outlines = [box("a", 0, 0, 1, 1, z=z) for z in (3, 37)]
    [row] = pu.measure_regions(stack, outlines, NO_MASK).itertuples()
    assert (row.pixels, row.so2) == (8, pytest.approx(so2[[3, 37]].mean(), abs=1e-5))
    assert np.isnan(row.volume_mm3)


@pytest.mark.parametrize("dtype", ["u2", "f2", ">f4", "f8"])
def test_any_type_and_form_of_labels_gives_the_same(dtype, stays_lazy):
    cube = np.moveaxis(
        np.moveaxis(1000 * blood(np.full((6, 8), 0.7)), 0, -1).astype(dtype, "C"), -1, 0
    )
    stack, inside = pu.as_stack(cube, BANDS), np.tri(6, 8, dtype=bool)
    labelled = xr.DataArray(inside * 1, dims=("y", "x"))
    forms = [inside, np.where(inside, 1, np.nan), da.from_array(inside, 3), labelled.T]
    for labels in [*forms, {"1": inside}, Notes(labels=labelled)]:
        [row] = pu.measure_regions(stack, labels, NO_MASK).itertuples()
        assert (str(row.region), row.pixels, row.so2_kind) == ("1", 21, "linear")
        assert row.so2 == pytest.approx(0.7, abs=0.003)


@pytest.mark.parametrize("chunks", [None, 2])
def test_labels_with_a_time_axis_follow_an_object(chunks, stays_lazy):
    labels = np.broadcast_to(np.eye(4, dtype=int)[:, None], (4, 3, 4))
    stack = pu.as_stack(blood(np.where(labels, 0.9, 0.2)), BANDS, dims=OVER_TIME)
    table = pu.measure_regions(stack.chunk(t=chunks) if chunks else stack, labels, NO_MASK)
    np.testing.assert_allclose(table[["so2", "so2_median"]], 0.9, atol=1e-4)


def test_a_frame_without_signal_has_no_so2():
    cube = blood(np.full((5, 40, 40), 0.6))
    cube[:, 2] = 0
    cube += np.random.default_rng(0).normal(0, 0.01, cube.shape)
    table = pu.measure_regions(pu.as_stack(cube, BANDS, dims=OVER_TIME), np.ones((40, 40), bool))
    assert table["so2"].isna().tolist() == [False, False, True, False, False]


def test_an_agent_between_the_sampled_frames_is_measured_whole():
    uptake = np.zeros(81)
    uptake[33:37] = [1, 4, 2, 1]
    spot = np.zeros((40, 40), bool)
    spot[10:30, 10:30] = True
    cube = np.multiply.outer(DYE, uptake[:, None, None] * spot)
    cube += np.random.default_rng(0).normal(0, 0.002 * DYE.max(), cube.shape)
    stack = pu.as_stack(cube, BANDS, dims=OVER_TIME).assign_coords(t=np.arange(81) * 2.0)
    recipe = pu.Recipe(
        spectra={"library": "ICG"}, regions={"baseline": (0, 60), "response": (60, 160)}
    )
    [row] = measure_response(stack, spot, recipe).itertuples()
    assert [row.peak, row.time_to_peak, row.auc] == pytest.approx([4, 8, 16], rel=0.01)


@pytest.mark.parametrize("step", [0.2, -0.2])
@pytest.mark.parametrize("chunks", [None, 3])
def test_change_and_responding_fraction(step, chunks, stays_lazy):
    responds = np.arange(40) < 10
    so2 = 0.5 + step * (np.arange(20) >= 10)[:, None, None] * responds + np.zeros((30, 1))
    cube = blood(so2) + np.random.default_rng(0).normal(0, 0.003, (5, *so2.shape))
    stack = pu.as_stack(cube, BANDS, dims=OVER_TIME)
    stack = stack.chunk(t=chunks) if chunks else stack
    recipe = NO_MASK.replace(regions={"baseline": (0, 10), "response": (10, 19)})
    row = measure_response(stack, np.ones((30, 40), bool), recipe).iloc[0]
    assert (row["quantity"], row["t_unit"]) == ("so2", "frame")
    assert [row["baseline"], row["change"]] == pytest.approx([0.5, step / 4], abs=1e-3)
    assert row["responding_fraction"] == pytest.approx(0.25, abs=0.01)
    change = change_map(pu.unmix(stack, NO_MASK)["so2"], recipe.regions)["change"]
    np.testing.assert_allclose(change, np.tile(step * responds, (30, 1)), atol=0.015)


def test_a_short_baseline_finds_few_responders_in_noise():
    image = xr.DataArray(np.random.default_rng(0).normal(1, 0.1, (4, 50, 50)), dims=("t", "y", "x"))
    direction = change_map(image, RegionSettings(baseline=(0, 1), response=(2, 3)))["direction"]
    assert abs(direction).mean() == pytest.approx(0.05, abs=0.015)
    single = change_map(image, RegionSettings(baseline=(0, 0), response=(2, 3)))
    assert single["direction"].isnull().all()


def test_frames_are_averaged():
    so2 = np.linspace(0.1, 0.7, 7)[:, None, None] + np.zeros((4, 4))
    stack = pu.as_stack(blood(so2), BANDS, dims=OVER_TIME).assign_coords(t=np.arange(7) * 10.0)
    table = pu.measure_regions(
        stack, np.ones((4, 4)), NO_MASK.replace(regions={"average_frames": 3})
    )
    assert table["t"].tolist() == [10, 40, 60]
    np.testing.assert_allclose(table["so2"], [0.2, 0.5, 0.7], atol=1e-5)


def test_a_large_scan_is_read_once_after_its_sample(stays_lazy):
    reads = []

    def counted(block):
        reads.append(block.shape[1])
        return block

    scan = tumour(frames=100, size=(32, 40), wavelengths=BANDS)
    lazy = scan["stack"].chunk(t=1)
    lazy = lazy.copy(data=lazy.data.map_blocks(counted, meta=np.empty(0, np.float32)))
    recipe = pu.Recipe(regions={"baseline": (0, 200), "response": (400, 700)})
    table = pu.measure_regions(lazy, scan["labels"], recipe)
    assert 100 <= sum(reads) <= 115
    pd.testing.assert_frame_equal(table, pu.measure_regions(scan["stack"], scan["labels"], recipe))


@pytest.mark.parametrize(
    "changes",
    [
        {"unmix": {"method": "invert"}, "bands": [700, 800, 850]},
        {"unmix": {"method": "ica", "ica": {"count": 2}}},
        {
            "unmix": {"method": "invert"},
            "fluence": {"model": "exponential", "mua": 0.01, "musp": 1},
        },
    ],
)
def test_linear_recipes_give_the_mean_of_their_maps(changes):
    scan = tumour(size=(40, 56), wavelengths=BANDS)
    recipe, inside = pu.Recipe(**changes), scan["labels"] == 1
    abundance = pu.unmix(scan["stack"], recipe)["abundance"].where(inside).mean(("y", "x"))
    table = pu.measure_regions(scan["stack"], inside, recipe)
    np.testing.assert_allclose(table[abundance["component"].values].values[0], abundance, 1e-3)


def test_decoloured_so2_is_beside_the_linear_and_ignores_the_tissue_model():
    from pa_unmix.oxygen.decolour import decolour_spectra

    scan = tumour(size=(40, 56))
    stack, inside = scan["stack"], scan["labels"].values == 3
    model = {"model": "exponential", "mua": {680: 0.03, 960: 0.01}, "musp": 1, "surface": "flat"}
    expected = decolour_spectra(stack.values[:, inside].mean(axis=1), stack["wavelength"])
    for fluence in ({}, model):
        recipe = NO_MASK.replace(so2={"decolour": True}, fluence=fluence)
        [row] = pu.measure_regions(stack, inside, recipe).itertuples()
        assert [row.so2_decoloured, row.so2_uncertainty] == pytest.approx(
            np.array(expected), abs=1e-4
        )
        pixels = pu.unmix(stack, recipe)["so2_decoloured"].values[inside]
        assert row.so2_decoloured_median == pytest.approx(np.nanmedian(pixels), abs=1e-4)
        assert row.so2_kind == "linear"


@pytest.mark.parametrize(
    ("labels", "regions", "message"),
    [
        (np.zeros((4, 4)), {}, "no regions"),
        (np.ones((5, 4)), {}, "y: 5"),
        (np.full((4, 4), 0.5), {}, "whole numbers"),
        ([box("a", 0, 0, 1, 1, z=2)], {}, "slice 2"),
        (np.ones((4, 4)), {"baseline": (0, 1), "response": (50, 60)}, "holds no frame"),
        (np.ones((4, 4)), {"baseline": (0, 2), "response": (1, 2)}, "overlap"),
        (np.ones((4, 4)), {"baseline": (0, 2)}, "go together"),
    ],
)
def test_bad_input_is_named(labels, regions, message):
    stack = pu.as_stack(blood(np.full((3, 4, 4), 0.5)), BANDS, dims=OVER_TIME)
    with pytest.raises(pu.InputError, match=message):
        pu.measure_regions(stack, labels, pu.Recipe(regions=regions))


AGENT = pu.Recipe(
    spectra={"library": ["HbO2", "Hb", "ICG"]}, regions={"baseline": (0, 9), "response": (10, 19)}
)


def uptake(blood_in, noise):
    """The left half of a region takes up dye in frame 10."""
    region, dyed = np.zeros((2, 30, 30), bool)
    region[5:20, 5:25] = dyed[5:20, 5:15] = True
    vessels = {"all": region, "other half": region & ~dyed, "none": region & False}[blood_in]
    cube = blood(np.full((20, 30, 30), 0.6)) * vessels
    cube[:, 10:] += DYE[:, None, None, None] * dyed
    return cube + np.random.default_rng(0).normal(0, noise, cube.shape), region


@pytest.mark.parametrize("chunks", [None, {"t": 3}])
@pytest.mark.parametrize("blood_in", ["all", "other half", "none"])
def test_pixels_that_were_dark_can_respond_to_an_agent(blood_in, chunks, stays_lazy):
    cube, region = uptake(blood_in, 0.002)
    stack = pu.as_stack(cube, BANDS, dims=OVER_TIME)
    summary = measure_response(stack.chunk(chunks) if chunks else stack, region, AGENT)
    dye = summary.set_index("quantity").loc["ICG"]
    assert dye["responding_fraction"] == pytest.approx(0.5, abs=0.04)
    assert dye["baseline"] == pytest.approx(0, abs=0.01)
    assert summary["responding_fraction"][summary["change"].isna()].isna().all()


@pytest.mark.parametrize("mask", ["auto", "none"])
def test_dropped_frames_are_missing_but_a_dark_region_is_not(mask):
    cube, _ = uptake("other half", 0)
    cube[:, [2, 3, 12]] = 0
    regions = {"dye": np.zeros((30, 30), bool), "blood": np.zeros((30, 30), bool)}
    regions["dye"][6:19, 6:14] = regions["blood"][6:19, 16:24] = True
    stack, recipe = pu.as_stack(cube, BANDS, dims=OVER_TIME), AGENT.replace(mask={"method": mask})
    summary = measure_response(stack, regions, recipe).set_index(["region", "quantity"])
    assert summary.loc["blood", "change"].to_numpy() == pytest.approx(0, abs=1e-5)
    found = summary.loc[("dye", "ICG"), ["baseline", "change", "responding_fraction"]]
    assert found.tolist() == pytest.approx([0, 1, 1], abs=1e-5)


@pytest.mark.parametrize("start", [np.timedelta64(0, "s"), np.datetime64("2024-05-01T12:00")])
def test_times_may_be_dates_or_durations_and_names_a_list(start):
    stack = pu.as_stack(blood(np.full((3, 2, 2), 0.6)), BANDS, dims=OVER_TIME)
    stack = stack.assign_coords(t=start + np.arange(3) * np.timedelta64(1500, "ms"))
    table = pu.measure_regions(stack, np.array([[1, 1], [2, 0]]), NO_MASK, names=["a", "b"])
    assert table["t"].tolist() == [0, 1.5, 3] * 2
    assert table["region"].tolist() == [*"aaabbb"]


def test_an_absent_agent_does_not_respond_and_a_brief_one_does():
    amounts = np.random.default_rng(0).standard_normal((12, 2, 40, 40)).clip(0)
    amounts[8, 1] += 30
    image = xr.DataArray(amounts, dims=("t", "z", "y", "x"))
    windows = RegionSettings(baseline=(0, 4), response=(6, 11))
    direction = change_map(image, windows)["direction"]
    assert abs(direction[0]).mean() < 0.02
    assert direction[1].mean() > 0.98
    assert change_map(image.chunk(t=5, z=1), windows)["direction"].equals(direction)
