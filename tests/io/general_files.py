"""One cube of (wavelength, y, x), saved by each general format's own library."""

import h5py
import nibabel
import nrrd
import numpy as np
import PIL.Image
import scipy.io
import tifffile
import xarray as xr
import zarr
from spectral.io import envi

from tests.io.scanner_files import BANDS

LABELS = [f"{band} nm" for band in BANDS]


def _ome(path, cube, **options):
    metadata = {"axes": "CYX", "Channel": {"Name": LABELS}, "PhysicalSizeX": 200.0}
    tifffile.imwrite(path, cube, ome=True, metadata=metadata, **options)


def _pages(path, cube, **options):
    with tifffile.TiffWriter(path) as file:
        for page in cube:
            file.write(page, **options)


def _hdf5(path, cube, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("scan/pa", data=cube, **options)
        file["scan/Wavelengths"], file["preview"] = BANDS, cube[0]


def _zarr(path, cube, version):
    group = zarr.create_group(path, zarr_format=version)
    group.create_array("s0", data=cube, chunks=(2, 5, 5))
    axes = [{"name": "c", "type": "channel"}, *({"name": n, "type": "space"} for n in "yx")]
    ome = {
        "multiscales": [{"axes": axes, "datasets": [{"path": "s0"}]}],
        "omero": {"channels": [{"label": label} for label in LABELS]},
    }
    group.attrs.update({"ome": ome} if version == 3 else ome)


def _xarray(path, cube):
    arrays = xr.Dataset({"pa": (("wavelength", "y", "x"), cube)}, {"wavelength": BANDS})
    arrays.to_zarr(path, consolidated=False)


def _envi(path, cube, **options):
    metadata = {"wavelength": [band / 1000 for band in BANDS], "wavelength units": "Micrometers"}
    envi.save_image(str(path), cube.transpose(1, 2, 0), metadata=metadata, **options)


def _nifti(path, cube):
    nibabel.save(nibabel.Nifti1Image(cube.T[:, :, None], np.eye(4)), path)


def _nrrd(path, cube, encoding):
    nrrd.write(str(path), cube.T, {"kinds": ["space", "space", "list"], "encoding": encoding})


def _mat(path, cube, **options):
    scipy.io.savemat(path, {"pa": cube.transpose(1, 2, 0), "lambda": BANDS}, **options)


def _folder(path, cube, save):
    path.mkdir()
    for band, image in zip(BANDS, cube, strict=True):
        save(path / f"mouse3_{band}{path.name[6:].replace('_', '.')}", image)


# Those whose names start with "plain" do not state their wavelengths.
SAVERS = {
    "scan.ome.tif": _ome,
    "big-endian.ome.tif": lambda p, c: _ome(p, c, byteorder=">", bigtiff=True),
    "tiled.ome.tif": lambda p, c: _ome(p, c, tile=(16, 16), compression="zlib"),
    "imagej.tif": lambda p, c: tifffile.imwrite(
        p, c, imagej=True, metadata={"axes": "ZYX", "Labels": LABELS}
    ),
    "plain MOUSE 01.TIF": tifffile.imwrite,
    "plain bands last.tif": lambda p, c: tifffile.imwrite(p, c.transpose(1, 2, 0)),
    "plain pages.tif": lambda p, c: _pages(p, c, metadata=None),
    "plain appended.tif": _pages,
    "plain packed.tif": lambda p, c: _pages(p, c, metadata=None, compression="lzw"),
    "plain é.npy": np.save,
    "plain fortran.npy": lambda p, c: np.save(p, np.asfortranarray(c).astype(">u2", order="F")),
    "scan.npz": lambda p, c: np.savez(p, pa=c, wavelengths=BANDS, note=np.array([{}])),
    "packed.npz": lambda p, c: np.savez_compressed(p, pa=c.T.swapaxes(0, 1), wavelengths=BANDS),
    "scan.H5": _hdf5,
    "packed.h5": lambda p, c: _hdf5(p, c, compression="gzip", chunks=(2, 5, 5)),
    "v04.ome.zarr": lambda p, c: _zarr(p, c, 2),
    "v05.ome.zarr": lambda p, c: _zarr(p, c, 3),
    "xarray.zarr": _xarray,
    "bsq.hdr": lambda p, c: _envi(p, c, interleave="bsq", byteorder=1),
    "bip.hdr": lambda p, c: _envi(p, c, interleave="bip"),
    "plain.nii": _nifti,
    "plain.nii.gz": _nifti,
    "plain.nhdr": lambda p, c: _nrrd(p, c, "raw"),
    "plain.nrrd": lambda p, c: _nrrd(p, c, "gzip"),
    "scan.mat": _mat,
    "packed.mat": lambda p, c: _mat(p, c, do_compression=True),
    "struct.mat": lambda p, c: scipy.io.savemat(p, {"s": {"pa": c, "wavelengths": BANDS}}),
    "folder_tif": lambda p, c: _folder(p, c, tifffile.imwrite),
    "folder_png": lambda p, c: _folder(p, c, lambda f, i: PIL.Image.fromarray(i).save(f)),
}


def saved(folder, name, cube):
    """The path, and the options that `read` needs."""
    SAVERS[name](folder / name, cube)
    return folder / name, {"wavelengths": BANDS} if name.startswith("plain") else {}
