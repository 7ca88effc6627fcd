import os
import re
import subprocess
import sys
import time
import tracemalloc

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
import tifffile
from PIL import Image

import pa_unmix as pu
from pa_unmix import io
from pa_unmix.outline import Outline
from pa_unmix.simulate.tumour import tumour
from pa_unmix.workflow import cluster
from pa_unmix.workflow.cohort import folders
from pa_unmix.workflow.cohort.batch import SCANS, run
from pa_unmix.workflow.cohort.folders import name_folders
from pa_unmix.workflow.notes import Notes, notes_path
from pa_unmix.workflow.recipe import StackSettings

WINDOWS = pu.Recipe(regions={"baseline": (0, 20), "response": (40, 60)})
SQUARE = np.array([[3.0, 5], [3, 8], [6, 8], [6, 5]])


def make_scan(path, seed=0, names=(), frames=8, gain=1):
    scan = tumour(seed=seed, frames=frames, size=(32, 40), wavelengths="700:900:50")
    pu.write(scan["stack"] * gain, path)
    if names:
        outlines = tuple(Outline(name, SQUARE + shift) for shift, name in enumerate(names))
        Notes(outlines=outlines).save(notes_path(path))
    return path


def statuses(outcomes):
    return [outcome.status for outcome in outcomes]


def snapshot(folder):
    return {p: (p.stat().st_mtime_ns, p.read_bytes()) for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def scan(tmp_path):
    return make_scan(tmp_path / "a.ome.tif", names=["tumour"])


@pytest.mark.parametrize("small", [0, cluster.SMALL_BYTES])
def test_results_equal_those_of_the_functions(scan, out, small, monkeypatch):
    monkeypatch.setattr(cluster, "SMALL_BYTES", small)
    assert run([scan], out, WINDOWS) == [("a", out / "a", "done", "")]
    stack, recipe = pu.read(scan), pu.Recipe.load(out / "a/recipe.toml")
    assert recipe == WINDOWS
    so2 = pu.unmix(stack, recipe)["so2"].compute()
    np.testing.assert_array_equal(pu.read_maps(out / "a/maps.ome.zarr")["so2"], so2)
    change = pu.read_maps(out / "a/change.ome.zarr")["so2 change"]
    np.testing.assert_allclose(change, so2[4:7].mean("t") - so2[:3].mean("t"), atol=1e-6)
    expected = pu.measure_regions(stack, Notes.load(out / "a/regions.pa-notes"), recipe)
    table = pd.read_csv(out / "regions.csv")
    assert set(table["scan"]) == {"a"}
    pd.testing.assert_frame_equal(table[expected.columns], expected, check_dtype=False)
    colours = np.asarray(Image.open(out / "a/overview.png"), int)
    assert (colours[..., 0] > colours[..., 1] + 80).mean() > 0.03


def test_complete_results_are_skipped_and_others_refused(scan, out):
    run([scan], out)
    before = snapshot(out)
    assert statuses(run([scan], out)) == ["skipped"]
    [other] = run([scan], out, WINDOWS)
    assert other.status == "failed"
    assert "change of the recipe" in other.message
    Notes(outlines=(Outline("tumour", SQUARE + 0.5),)).save(notes_path(scan))
    assert "change of the notes" in run([scan], out)[0].message
    make_scan(scan.with_name("b.ome.tif"), seed=3).replace(scan)
    assert "change of the scan" in run([scan], out)[0].message
    assert snapshot(out) == before

    (out / "a/mine.txt").write_text("kept")
    assert statuses(run([scan], out, overwrite=True)) == ["done"]
    assert (out / "a/mine.txt").read_text() == "kept"


def test_files_that_a_user_made_or_edited_are_not_replaced(scan, out):
    (out / "a").mkdir(parents=True)
    (out / "a/recipe.toml").write_text("mine")
    assert "already holds recipe.toml" in run([scan], out)[0].message
    run([scan], out, overwrite=True)
    (out / "a/regions.csv").write_text("edited")
    assert "changed regions.csv" in run([scan], out)[0].message
    (out / "regions.csv").write_text("edited")
    with pytest.raises(pu.InputError, match="not as an earlier run left it"):
        run([scan], out)
    assert (out / "a/regions.csv").read_text() == (out / "regions.csv").read_text() == "edited"


@pytest.mark.parametrize("lost", ["maps.ome.zarr/**/*", "overview.png", "regions.csv"])
def test_a_damaged_result_is_made_again(scan, out, lost):
    run([scan], out)
    file = max(filter(os.path.isfile, (out / "a").glob(lost)), key=os.path.getsize)
    file.unlink()
    assert statuses(run([scan], out)) == ["done"]
    assert file.exists()


def test_a_killed_run_resumes(tmp_path, out):
    scans = [make_scan(tmp_path / f"{name}.ome.tif") for name in "abc"]
    # The process dies while it moves the second scan's files into place.
    script = """if True:
        import os, sys
        from pa_unmix.workflow import cluster
        from pa_unmix.workflow.cohort import batch, folders
        cluster.SMALL_BYTES, remove = 0, folders._remove
        folders._remove = lambda p: os._exit(9) if p.match("b/recipe.toml") else remove(p)
        batch.run(sys.argv[2:], sys.argv[1])"""
    assert subprocess.run([sys.executable, "-c", script, out, *scans]).returncode == 9
    assert (out / "b/maps.ome.zarr").exists()
    assert statuses(run(scans, out)) == ["skipped", "done", "done"]
    assert not list(out.rglob("*partial*"))
    assert len(pd.read_csv(out / "regions.csv")) == 24


def test_cancelling_leaves_nothing_half_done(scan, out):
    def listener(label, done, total):
        if label == "Writing":
            raise pu.Cancelled

    with pu.reporting(listener), pytest.raises(pu.Cancelled):
        run([scan], out)
    assert not list(out.iterdir())


def test_bad_scans_are_found_first_and_stop_no_other(scan, tmp_path, out):
    (tmp_path / "broken.tif").write_text("no image")
    still = make_scan(tmp_path / "still.ome.tif", frames=1)
    paths, heard = [tmp_path / "broken.tif", tmp_path / "absent.tif", still, scan], []
    with pu.reporting(lambda *progress: heard.append(progress)):
        outcomes = run([*paths, notes_path(scan), scan], out, WINDOWS)
    assert statuses(outcomes) == ["failed", "failed", "failed", "done"]
    assert "holds no frame" in outcomes[2].message
    assert [p for p in heard if p[0] == SCANS] == [(SCANS, 0, 1), (SCANS, 1, 1)]
    assert "broken has no results" in (out / "report.html").read_text("utf-8")


def test_scans_of_one_name_do_not_collide(tmp_path, out):
    days = [make_scan(tmp_path / f"day{day}/mouse.ome.tif", seed=day) for day in (1, 2)]
    twin = make_scan(tmp_path / "day2/Mouse.ome.zarr")
    assert [o.name for o in run(days, out)] == ["day1_mouse", "day2_mouse"]
    again = run([twin, *days[::-1]], out)
    assert [o.name for o in again] == ["Mouse_zarr", "day2_mouse", "day1_mouse"]
    assert statuses(again) == ["done", "skipped", "skipped"]
    apart = [run([day], tmp_path / "apart", overwrite=True)[0].name for day in days]
    assert apart == ["mouse", "day2_mouse"]


def test_a_sheet_gives_groups_and_regions_and_names_stay_text(tmp_path, out):
    make_scan(tmp_path / "a.ome.tif", names=["=1+1", "<b>", "unwanted"])
    make_scan(tmp_path / "b.ome.tif")
    make_scan(tmp_path / "c.ome.tif", names=["other"])
    tifffile.imwrite(tmp_path / "b_labels.tif", np.tri(32, 40, dtype="u1") * 3)
    sheet = {
        "Scan": ["a.ome.tif", "b.ome.tif", "c.ome.tif"],
        "Group": ["<script>", "@x", "@X"],
        "Regions": ["=1+1; <b>", "b_labels.tif", "tumour"],
    }
    io.write_table(pd.DataFrame(sheet), tmp_path / "sheet.xlsx")
    outcomes = run([], out, WINDOWS, sheet=tmp_path / "sheet.xlsx")
    assert statuses(outcomes) == ["done", "done", "failed"]
    assert "'tumour', but this scan has 'other'" in outcomes[2].message
    rows = {tuple(row) for row in pd.read_csv(out / "summary.csv").values[:, :3]}
    assert rows == {("a", "<script>", "'=1+1"), ("a", "<script>", "<b>"), ("b", "'@x", "3")}

    page = (out / "report.html").read_text("utf-8")
    assert "&lt;b&gt;" in page
    assert not re.search(r"<b>|<script|(src|href)=\"(?!data:|#)|\bnan\b(?=[ \"L])", page)
    assert all(
        f'id="{part}"' in page for part in ("groups", "courses", "maps", "spectra", "recipe")
    )


def test_regions_beside_the_results_are_found_again(scan, out):
    run([scan], out)
    notes_path(scan).unlink()
    assert statuses(run([scan], out)) == ["skipped"]
    run([scan], out, WINDOWS, overwrite=True)
    assert set(pd.read_csv(out / "regions.csv")["region"]) == {"tumour"}


def test_a_scan_too_bright_for_a_frozen_scale_is_told(scan, tmp_path, out):
    [first] = run([scan], out, pu.Recipe(unmix={"method": "fcls"}))
    frozen = pu.Recipe.load(first.folder / folders.RECIPE)
    [bright] = run([make_scan(tmp_path / "bright.ome.tif", gain=20)], out, frozen)
    assert first.message == ""
    assert "FCLS saturates in" in bright.message
    assert pd.read_csv(out / "regions.csv")["saturated_fraction"].min() > 0.2


@pytest.mark.parametrize("shape", [(2, 1, 1), (2, 1, 700), (2, 3, 9, 9), (2, 4, 3, 9, 9)])
@pytest.mark.parametrize("gain", [0, 1])
def test_odd_and_empty_scans_run(shape, gain, tmp_path, out):
    np.save(tmp_path / "odd.npy", gain * (1 + np.random.default_rng(0).random(shape)))
    dims = ("wavelength", *"tzyx"[5 - len(shape) :])
    given = StackSettings(wavelengths=[750, 850], dims=dims)
    [outcome] = run([tmp_path / "odd.npy"], out, given=given)
    assert outcome.status == "done", outcome.message
    assert gain or "No pixel holds signal" in outcome.message


def test_the_mouse_has_its_stored_regions(data, out):
    run([data / "mouse/mouse.hdf5"], out)
    table = pd.read_csv(out / "regions.csv")
    assert len(table) == len(io.read_outlines(data / "mouse/mouse.hdf5"))
    assert table["so2"].median() == pytest.approx(0.82, abs=0.04)


def test_a_cluster_gives_the_same_numbers_though_a_worker_dies(tmp_path, out):
    distributed = pytest.importorskip("distributed")
    scan = tmp_path / "long.ome.tif"
    pu.write(tumour(frames=40, wavelengths="700:900:25")["stack"], scan)
    recipe = pu.Recipe(regions={"baseline": (0, 90), "response": (200, 290)})
    run([scan], tmp_path / "threads", recipe)
    killed, listening, deadline = [], set(), time.monotonic() + 120

    def kill_a_worker(label, done, total):
        if label == "Writing" and 0 < done < total and not killed:
            workers = distributed.get_client().run(os.getpid).values()
            for process in map(psutil.Process, (os.getpid(), *workers)):
                sockets = process.net_connections("tcp")
                listening.update(s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN)
            killed.append(psutil.Process(min(workers)))
            killed[0].kill()
            while set(distributed.get_client().run(os.getpid, on_error="ignore").values()) <= set(
                workers
            ):
                assert time.monotonic() < deadline, "the worker was not replaced"
                time.sleep(0.1)

    with pu.reporting(kill_a_worker):
        assert statuses(run([scan], out, recipe, scheduler="local")) == ["done"]
    assert killed
    assert listening == {"127.0.0.1"}
    for name in ("regions.csv", "summary.csv"):
        pd.testing.assert_frame_equal(*(pd.read_csv(f / name) for f in (out, tmp_path / "threads")))
    ours, theirs = (pu.read_maps(f / "long/maps.ome.zarr") for f in (out, tmp_path / "threads"))
    assert ours.equals(theirs)


def test_a_scheduler_is_reached_by_its_address(scan, out):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=1, processes=False, scheduler_kwargs={"dashboard": False}, **options
    ) as local:
        assert statuses(run([scan], out, scheduler=local.scheduler_address)) == ["done"]
        assert local.scheduler.n_tasks > 0
    with pytest.raises(pu.InputError, match="Cannot reach a Dask scheduler"):
        run([scan], out, scheduler="nonsense://127.0.0.1", overwrite=True)
    assert dask.base.get_scheduler() is None


def test_a_sheets_absent_scan_is_told_and_its_palette_labels_are_read(scan, tmp_path, out):
    labels = Image.new("P", (40, 32))
    labels.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    labels.paste(2, (10, 10, 20, 15))
    labels.save(tmp_path / "labels.png")
    (tmp_path / "sheet.csv").write_text("scan,group,regions\na,x,labels.png\nlost mouse,y,\n")
    outcomes = run([scan], out, sheet=tmp_path / "sheet.csv")
    assert [(o.name, o.status) for o in outcomes] == [("a", "done"), ("lost mouse", "absent")]
    assert "lost mouse" in (out / "report.html").read_text("utf-8")
    assert pd.read_csv(out / "regions.csv").loc[0, ["region", "pixels"]].tolist() == [2, 50]


def test_the_saved_recipe_opens_a_bare_array_again(scan, tmp_path, out):
    np.save(bare := tmp_path / "bare.npy", pu.read(scan).values)
    given = StackSettings(wavelengths="700:900:50", dims="wavelength,t,y,x", pixel_mm=0.2)
    run([bare], out, given=given)
    again = run([bare], tmp_path / "again", pu.Recipe.load(out / "bare/recipe.toml"))
    assert statuses(again) == ["done"]
    assert (tmp_path / "again/regions.csv").read_bytes() == (out / "regions.csv").read_bytes()


def test_a_broken_file_and_a_folder_of_scans_are_named_well(tmp_path, out):
    (folder := tmp_path / "scans").mkdir()
    for name in "ab":
        make_scan(folder / f"{name}.ome.tif")
    (tmp_path / "bad.ome.tif").write_text("no image")
    several, broken = run([folder, tmp_path / "bad.ome.tif"], out)
    assert "scans/*" in several.message
    assert (broken.name, broken.status) == ("bad", "failed")


def test_memory_does_not_grow_with_the_number_of_scans(tmp_path, out):
    cube = np.random.default_rng(0).random((5, 200, 64, 64), "f4")
    paths = [tmp_path / f"{number}.npy" for number in range(3)]
    for path in paths:
        np.save(path, cube)
    given, held = StackSettings(wavelengths="700:900:50", dims="wavelength,t,y,x"), []
    run(paths[:1], tmp_path / "warm", given=given)

    def listen(label, done, total):
        if label == "Report":
            held.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        with pu.reporting(listen):
            assert statuses(run(paths, out, given=given)) == ["done"] * 3
    finally:
        tracemalloc.stop()
    assert held[0] < cube.nbytes


def test_fcls_gives_a_cohort_one_scale(scan, tmp_path, out):
    bright = make_scan(tmp_path / "bright.ome.tif", names=["tumour"], gain=3)
    late = make_scan(tmp_path / "late.ome.tif", names=["tumour"], gain=2)
    recipe = pu.Recipe(unmix={"method": "fcls"})
    run([scan, bright], out, recipe)
    assert [o.message for o in run([scan, bright, late], out, recipe)] == [""] * 3
    thb = pd.read_csv(out / "regions.csv").groupby("scan")["thb"].mean()
    assert (thb / thb["a"]).to_dict() == pytest.approx({"a": 1, "bright": 3, "late": 2}, 1e-4)


def test_no_folder_is_named_as_a_windows_device(tmp_path):
    scans = [(tmp_path / "a.h5", "Con"), (tmp_path / "b.h5", "control")]
    assert name_folders(tmp_path, scans) == ["scan_Con", "control"]


def test_fcls_without_the_shadow_gives_shares_at_any_brightness(scan, tmp_path, out):
    bright = make_scan(tmp_path / "bright.ome.tif", names=["tumour"], gain=20)
    recipe = WINDOWS.replace(unmix={"method": "fcls", "shadow": False})
    assert [o.message for o in run([scan, bright], out, recipe)] == ["", ""]
    table = pd.read_csv(out / "regions.csv")
    so2 = pu.measure_regions(pu.read(scan), Notes.load(notes_path(scan)))["so2"]
    np.testing.assert_allclose(table[["so2", "HbO2"]].T, [[*so2, *so2]] * 2, atol=1e-5)
    assert 'class="alert"' not in (out / "report.html").read_text("utf-8")


def test_a_cohort_follows_its_sheet_and_forgives_spelling(tmp_path, out):
    for name, regions in {"a": ["Tumour"], "b": ["tumour"], "c": ["tumour"], "d": []}.items():
        make_scan(tmp_path / f"{name}.ome.tif", names=regions)
    (sheet := tmp_path / "sheet.csv").write_text("scan,group\nC,x\na,y\nd,y\nb,\n")
    outcomes = run([], out, WINDOWS, sheet=sheet)
    assert ["no regions" in outcome.message for outcome in outcomes] == [False, False, True, False]
    assert "no group" in outcomes[3].message
    assert (
        statuses(run(sorted(tmp_path.glob("*.tif")), out, WINDOWS, sheet=sheet)) == ["skipped"] * 4
    )
    rows = pd.read_csv(out / "summary.csv")[["scan", "region"]].drop_duplicates().values.tolist()
    assert rows == [["c", "tumour"], ["a", "tumour"], ["d", "whole scan"], ["b", "tumour"]]
    assert "sO2 (linear): change of a" in (out / "report.html").read_text("utf-8")


def test_notes_that_overrule_the_recipe_are_told_and_recorded(scan, out):
    Notes(StackSettings(pixel_mm=0.1)).save(notes_path(scan))
    [outcome] = run([scan], out, pu.Recipe(stack={"pixel_mm": 0.2}))
    assert "notes overrule the recipe's pixel_mm" in outcome.message
    assert pu.Recipe.load(outcome.folder / "recipe.toml").stack.pixel_mm == 0.1


def test_a_scan_without_the_usual_regions_is_told(tmp_path, out):
    regions = {"a": ["tumour", "skin"], "b": ["Tumour"], "c": ["tumeur"]}
    scans = [make_scan(tmp_path / f"{n}.ome.tif", names=own) for n, own in regions.items()]
    messages = [outcome.message for outcome in run(scans, out)]
    assert messages == ["", "", "It lacks other scans' regions: 'tumour'."]


def test_a_scan_is_the_same_by_another_path(scan, tmp_path, out):
    run([scan], out)
    (tmp_path / "other").mkdir()
    assert statuses(run([tmp_path / "other" / ".." / scan.name], out)) == ["skipped"]
