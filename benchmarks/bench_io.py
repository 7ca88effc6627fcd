"""Opening, reading and writing large files, against each format's bare library.

Give a size in GB to use smaller files than the 4 GB of the targets. They are in the page cache.
"""

import functools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import scans
import tifffile
import zarr
from timing import Row, best_times, duration, show, show_table, within

import pa_unmix as pu

sys.path.append(str(Path(__file__).parents[1]))
from tests.io.scanner_files import vevo

ENDINGS = (".ome.zarr", ".ome.tif", ".mat")
BANDS = list(range(700, 850, 10))
FRAME = np.random.default_rng(0).integers(0, 4096, (len(BANDS), 512, 384), dtype="u2")


def repeated(count):
    return np.broadcast_to(FRAME, (count, *FRAME.shape))


def tiff_file(folder, count, **options):
    metadata = {"axes": "TCYX", "Channel": {"Name": [f"{band} nm" for band in BANDS]}}
    pages = (page for frame in repeated(count) for page in frame)
    path = folder / "scan.ome.tif"
    shape = repeated(count).shape
    options |= {"bigtiff": True, "metadata": metadata}
    tifffile.imwrite(path, pages, shape=shape, dtype="u2", **options)
    return path, lambda: tifffile.imread(path)


def compressed_tiff_file(folder, count):
    return tiff_file(folder, count, compression="zstd", compressionargs={"level": 1})


def hdf5_file(folder, count):
    path = folder / "scan.h5"
    with h5py.File(path, "w") as file:
        file["wavelengths"] = BANDS
        dataset = file.create_dataset("pa", repeated(count).shape, "u2")
        dataset.attrs["dims"] = "t,wavelength,y,x"
        for t in range(count):
            dataset[t] = FRAME

    def bare():
        with h5py.File(path) as file:
            return file["pa"][()]

    return path, bare


def zarr_file(folder, count):
    path = folder / "scan.zarr"
    array = zarr.create_array(
        path,
        shape=repeated(count).shape,
        chunks=(1, *FRAME.shape),
        dtype="u2",
        compressors=zarr.codecs.BloscCodec(cname="lz4"),
        dimension_names=("t", "wavelength", "y", "x"),
        attributes={"wavelengths": BANDS},
    )
    for t in range(count):
        array[t] = FRAME
    return path, lambda: zarr.open_array(path, mode="r")[...]


def vevo_file(folder, count):
    path = vevo(folder, [np.asfortranarray(page) for page in FRAME] * count, BANDS * count)
    record = np.dtype([("header", "V56"), ("pixels", "<u2", FRAME.shape[:0:-1])])
    # It has no library. The images are stored on their side, and both readers turn them.
    return path, lambda: np.fromfile(path, record, offset=40)["pixels"].swapaxes(1, 2).copy()


def one_frame(path):
    stack = pu.read(path)
    return stack.isel(t=stack.sizes["t"] // 2).values


def reading_rows(folder, gigabytes):
    formats = {
        "OME-TIFF": (tiff_file, "tifffile"),
        "compressed OME-TIFF": (compressed_tiff_file, "tifffile"),
        "HDF5": (hdf5_file, "h5py"),
        "Zarr": (zarr_file, "zarr"),
        "Vevo": (vevo_file, "NumPy"),
    }
    for name, (make, library) in formats.items():
        (folder / "small").mkdir()
        (folder / "large").mkdir()
        small, _ = make(folder / "small", round(40e6 / FRAME.nbytes))
        large, bare = make(folder / "large", round(gigabytes * 1e9 / FRAME.nbytes))
        assert np.array_equal(one_frame(large), FRAME)
        times = best_times(*(functools.partial(one_frame, path) for path in (large, small)))
        yield within(f"{name}: open {gigabytes:g} GB, show a frame", *times, "40 MB", 2)
        times = best_times(lambda path=large: pu.read(path).values, bare, rounds=2)
        yield within(f"{name}: read {gigabytes:g} GB", *times, library, 1.3)
        shutil.rmtree(folder / "small")
        shutil.rmtree(folder / "large")


def writing_rows(folder, gigabytes):
    """Unmixing is left out here: the maps are bands of the scan, as floats."""
    path, _ = hdf5_file(folder, round(gigabytes * 1e9 / FRAME.nbytes))
    stack = pu.read(path)
    maps = stack[:6].astype("f4").rename(wavelength="component").to_dataset(name="abundance")

    def bare():
        with h5py.File(path) as scan, (folder / "bare").open("wb") as file:
            for frame in scan["pa"]:
                frame[:6].astype("f4").tofile(file)
        (folder / "bare").unlink()

    def ours(ending):
        target = folder / f"maps{ending}"
        pu.write(maps, target)
        shutil.rmtree(target) if target.is_dir() else target.unlink()

    floor, *times = best_times(bare, *(functools.partial(ours, e) for e in ENDINGS), rounds=2)
    for ending, time in zip(ENDINGS, times, strict=True):
        yield within(f"read {gigabytes:g} GB, write {ending}", time, floor, "h5py, tofile", 2)


def odd_rows(folder):
    """Each kind of scan: reading it from HDF5, and writing and reading it in our own formats."""
    for name, make in scans.CUBES.items():
        values = make()
        stack, source = scans.as_stack(values), folder / "odd.h5"
        last = name == "bands last in memory"
        stored = np.moveaxis(values, 1, -1) if last else np.asarray(values)
        with h5py.File(source, "w") as file:
            file["wavelengths"] = stack["wavelength"].values
            dataset = file.create_dataset(
                "pa", data=stored, chunks=getattr(values, "chunksize", None)
            )
            dataset.attrs["dims"] = "t,y,x,wavelength" if last else "t,wavelength,y,x"

        def bare(source=source):
            with h5py.File(source) as file:
                return file["pa"][()]

        jobs = [bare, functools.partial(pu.read, source, lazy=False)]
        for path in (folder / f"odd{ending}" for ending in ENDINGS):
            jobs += [functools.partial(pu.write, stack, path)]
            jobs += [functools.partial(pu.read, path, lazy=False)]
        yield [name, f"{values.nbytes / 1e6:.3g}", *map(duration, best_times(*jobs, rounds=1))]


def show_odd_scans():
    ours = [f"{ending}: {what}" for ending in ENDINGS for what in ("write", "read")]
    with tempfile.TemporaryDirectory() as folder:
        show_table(["Scan", "MB", "HDF5: h5py", "HDF5: read", *ours], odd_rows(Path(folder)))


def rows(gigabytes: float = 4) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from reading_rows(Path(folder), gigabytes)
        yield from writing_rows(Path(folder), gigabytes / 4)


if __name__ == "__main__":
    show(rows(*map(float, sys.argv[1:])))
    show_odd_scans()
