"""Whole studies: a stack and a volume of 8 GB, and 30 scans against a PATATO script.

``python bench_studies.py --gigabytes 2 --scans 6`` is a quicker trial. The files go in the
system's temporary folder, which needs room for 1.5 times the large stack.
"""

import argparse
import multiprocessing
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import psutil
import zarr
from dask.system import CPU_COUNT
from timing import Row, best_times, faster, show, within

import pa_unmix as pu
from pa_unmix import io
from pa_unmix.simulate.tumour import tumour
from pa_unmix.workflow.cohort.batch import run

SIDE, VIEW_M = 333, 0.025
BANDS = np.arange(680.0, 961, 20)
FRAME_BYTES = len(BANDS) * SIDE**2 * 4
MAP_BYTES = SIDE**2 * (5 * 4 + 1)  # HbO2, Hb, sO2, their total, the residual, and the mask
COHORT_FRAMES = 20


def write_scan(path: Path, frames: int, *, volume: bool = False, seed: int = 0) -> Path:
    """An oxygen challenge with two outlines, in PATATO's format. A volume has it along z."""
    states = tumour(seed=seed, frames=8, size=(SIDE, SIDE), wavelengths=BANDS)["stack"].values
    each_pulse = np.ones((frames, len(BANDS)))
    with h5py.File(path, "w") as file:
        file["wavelengths"] = BANDS
        file["timestamp"] = 10.0 * np.arange(frames)[:, None] * each_pulse
        file["Z-POS"] = 0.1 * volume * np.arange(frames)[:, None] * each_pulse
        file["RUN"] = file["REPETITION"] = each_pulse.astype(int)
        file.create_dataset("raw_data", (frames, len(BANDS), 1, 1), "u2")
        images = file.create_dataset("recons/recon/0", (frames, len(BANDS), 1, SIDE, SIDE), "f4")
        images.attrs.update({"wavelengths": BANDS, "RECONSTRUCTION_FIELD_OF_VIEW_Z": 0.0})
        images.attrs.update({f"RECONSTRUCTION_FIELD_OF_VIEW_{axis}": VIEW_M for axis in "XY"})
        images.attrs.update(RECONSTRUCTION_NX=SIDE, RECONSTRUCTION_NY=SIDE, RECONSTRUCTION_NZ=1)
        for frame in range(frames):
            images[frame, :, 0] = states[:, frame * 8 // frames, ::-1]
        turn = np.linspace(0, 2 * np.pi, 60)[:, None]
        for name, centre, radius in (("tumour", (0, 2), 5.5), ("tissue", (-6, -6), 3.5)):
            points = (centre + radius * np.hstack([np.cos(turn), np.sin(turn)])) / 1000
            outline = {"class": name, "position": "", "z": 0.0, "run": 1, "repetition": 1}
            if not volume:  # which is then measured whole
                file.create_dataset(f"rois/{name}_/0", data=points).attrs.update(outline)
    return path


def run_and_watch(scan: Path, small: Path, out: Path) -> tuple[float, int, int]:
    """Seconds, peak resident bytes and bytes read, after a small scan has loaded the code."""
    run([small], out / "small")
    process = psutil.Process()
    read, start, ended = process.io_counters().read_chars, time.perf_counter(), threading.Event()

    def watch() -> int:
        peak = 0
        while not ended.wait(0.02):
            peak = max(peak, process.memory_info().rss)
        return peak

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            [outcome] = run([scan], out / "large")
        finally:
            ended.set()
    assert outcome.status == "done", outcome.message
    return time.perf_counter() - start, watching.result(), process.io_counters().read_chars - read


def only_read_and_write(scan: Path, out: Path) -> float:
    """The floor, on all cores and into reused buffers."""
    frames, start = scan.stat().st_size // FRAME_BYTES, time.perf_counter()

    def copy(part: int) -> None:
        frame = bytearray(FRAME_BYTES)
        with scan.open("rb", 0) as source, (out / f"{part}.bin").open("wb", 0) as target:
            for number in range(part, frames, CPU_COUNT):
                source.seek(number * FRAME_BYTES)
                source.readinto(frame)
                target.write(memoryview(frame)[:MAP_BYTES])

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(copy, range(CPU_COUNT)))
    return time.perf_counter() - start


def with_h5py_and_zarr(scan: Path, out: Path) -> float:
    """The floor as a user would write it: each frame read, and as many bytes stored as maps."""
    start = time.perf_counter()
    with h5py.File(scan) as file:
        frames = file["recons/recon/0"]
        shape = (len(frames), 5, 1, SIDE, SIDE)
        maps, masks = (
            zarr.create_array(
                out / name, shape=size, chunks=(1, *size[1:]), dtype=dtype, compressors=None
            )
            for name, size, dtype in (
                ("maps", shape, "f4"),
                ("masks", (len(frames), SIDE, SIDE), bool),
            )
        )
        for number, frame in enumerate(frames):
            maps[number], masks[number] = frame[:5], frame[0, 0] > 0
    return time.perf_counter() - start


def copy_bands(scan: Path, out: Path) -> float:
    """A looser floor: our reader, and our writer given as many bands as there are maps."""
    start = time.perf_counter()
    pu.write(pu.read(scan)[:6], out / "bands.ome.zarr")
    return time.perf_counter() - start


def in_fresh_process(scan: Path, small: Path, out: Path) -> tuple[float, int, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(run_and_watch, scan, small, out).result()


def large_rows(folder: Path, gigabytes: float) -> Iterator[Row]:
    def scratch(job: Callable[..., Any], *scans: Path) -> Any:
        with tempfile.TemporaryDirectory(dir=folder) as out:
            return job(*scans, Path(out))

    for kind, volume in (("stack", False), ("volume", True)):
        frames = round(gigabytes * 1e9 / FRAME_BYTES)
        small = write_scan(folder / "small.hdf5", 3, volume=volume)
        scan = write_scan(folder / "large.hdf5", frames // 10, volume=volume)
        smaller = scratch(in_fresh_process, scan, small)[1] / 1e6
        write_scan(scan, frames, volume=volume)
        floor = min(scratch(only_read_and_write, scan) for _ in range(2))
        seconds, peak, read = scratch(in_fresh_process, scan, small)
        peak, passes = peak / 1e6, read / scan.stat().st_size
        work = f"{gigabytes:g} GB {kind}, file to maps and region table"
        yield within(work, seconds, floor, "only reading and writing bare bytes", 2)
        plain = min(scratch(with_h5py_and_zarr, scan) for _ in range(2))
        yield within("the same", seconds, plain, "only reading with h5py and writing with zarr", 2)
        yield within("the same", seconds, scratch(copy_bands, scan), "only `read` and `write`", 2)
        yield Row(
            "its peak resident memory",
            f"{peak:.0f} MB",
            f"{gigabytes / 10:g} GB: {smaller:.0f} MB",
            f"{peak / smaller - 1:+.0%}",
            "under 1 GB, and within 20 %",
            peak < 1000 and peak <= 1.2 * smaller,
        )
        yield Row("its bytes read", "", "the file", f"{passes:.2f}x", "read once", passes < 1.05)


def our_table(scans: list[Path], out: Path) -> None:
    tables = {s.stem: pu.measure_regions(pu.read(s), io.read_outlines(s)) for s in scans}
    pd.concat(tables).to_csv(out / "ours.csv")


def patato_table(scans: list[Path], out: Path, maps: bool = False) -> None:
    """Its `summary_measurements` would need the maps stored in the scan first, which is slower."""
    import patato
    from matplotlib.figure import Figure

    tables = {}
    for scan in scans:
        data = patato.PAData.from_hdf5(str(scan))
        images = data.get_scan_reconstructions()["recon", "0"]
        unmixed = patato.SpectralUnmixer(["Hb", "HbO2"], BANDS).run(images, None)[0]
        so2 = patato.SO2Calculator().run(unmixed, None)[0]
        thb = patato.THbCalculator().run(unmixed, None)[0]
        for (name, _), roi in data.get_rois().items():
            inside = roi.to_mask_slice(so2)[0]
            hb, hbo2 = unmixed.raw_data[:, :, inside].mean(axis=-1).T
            lower, median, upper = np.nanquantile(so2.raw_data[:, 0, inside], [0.25, 0.5, 0.75], -1)
            columns = {"Hb": hb, "HbO2": hbo2, "thb": hb + hbo2, "so2": hbo2 / (hb + hbo2)}
            tables[scan.stem, name] = pd.DataFrame(
                columns | {"median": median, "iqr": upper - lower}
            )
        if maps:
            with h5py.File(out / f"{scan.stem}.hdf5", "w") as file:
                file.update(unmixed=unmixed.raw_data, so2=so2.raw_data, thb=thb.raw_data)
            middle = [
                *unmixed.raw_data[len(hb) // 2],
                thb.raw_data[len(hb) // 2],
                so2.raw_data[len(hb) // 2],
            ]
            figure = Figure((7, 7))
            for axes, image in zip(figure.subplots(2, 2).flat, middle, strict=True):
                figure.colorbar(axes.imshow(image.squeeze()))
            figure.savefig(out / f"{scan.stem}.png")
        data.close()
    pd.concat(tables).to_csv(out / "patato.csv")


def cohort_rows(folder: Path, count: int) -> Iterator[Row]:
    scans = [write_scan(folder / f"mouse{n}.hdf5", COHORT_FRAMES, seed=n) for n in range(count)]

    def afresh(job: Callable[[list[Path], Path], object]) -> Callable[[], object]:
        return lambda: job(scans, Path(tempfile.mkdtemp(dir=folder)))

    work = (
        f"{count} scans of {COHORT_FRAMES} x {len(BANDS)} x {SIDE} x {SIDE}, file to region table"
    )
    ours, peer = best_times(afresh(our_table), afresh(patato_table), rounds=2)
    yield faster(work, ours, peer, "PATATO", 3)
    ours, peer = best_times(afresh(run), afresh(partial(patato_table, maps=True)), rounds=2)
    yield faster(
        "the same by `run`, with maps, overviews and report",
        ours,
        peer,
        "PATATO, with no report",
        2,
    )
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def rows(gigabytes: float = 8, scans: int = 30) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        if scans:
            yield from cohort_rows(Path(folder), scans)
        if gigabytes:
            yield from large_rows(Path(folder), gigabytes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--scans", type=int, default=30)
    show(rows(**vars(parser.parse_args())))
