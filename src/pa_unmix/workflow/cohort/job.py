"""One scan of a cohort: the one pass that makes all of its results."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import pa_unmix
from pa_unmix import io
from pa_unmix.abundance.linear import saturated
from pa_unmix.plots.panels import SO2_CHANGE, map_panels
from pa_unmix.plots.tiles import overview
from pa_unmix.progress import compute
from pa_unmix.workflow.cluster import loaded_if_small
from pa_unmix.workflow.cohort import folders
from pa_unmix.workflow.cohort.digest import Digest, sample_frame, thinned
from pa_unmix.workflow.recipe import Recipe
from pa_unmix.workflow.regions.areas import Areas, find_areas, has_regions
from pa_unmix.workflow.regions.survey import Measured, Survey
from pa_unmix.workflow.scan import Scan

WHOLE_SCAN = "whole scan"
_SATURATED_SHARE = 0.001  # more than this is told
_FRAME_WORDS = {"t": "frame", "z": "slice"}


class Job(NamedTuple):
    """A checked scan. ``made_from`` has a fingerprint of the input, the notes and the recipe."""

    scan: Scan
    recipe: Recipe
    made_from: dict[str, str]
    caution: str

    def run(self, folder: Path) -> Digest:
        made: list[Digest] = []
        folders.fill(folder, self.scan.path, self.made_from, lambda f: made.append(self._write(f)))
        return made[0]

    def _write(self, folder: Path) -> Digest:
        scan = self.scan._replace(stack=loaded_if_small(self.scan.stack))
        areas = areas_of(scan)
        survey = Survey(scan.plan(self.recipe), areas)
        maps = survey.maps
        frame, anatomy, where = sample_frame(maps, scan.stack, scan.ultrasound, areas)
        counts = [saturated(maps["abundance"]), maps["mask"]] if survey.saturates else []
        pictures = [*frame.data_vars.variables.values(), anatomy.variable]
        views = compute("Overview", *(picture.data for picture in pictures))
        pixels = [view.copy() for view in views]  # the digest outlives the scan and its maps
        sums = [flag.data.sum() for flag in counts]
        # As lists they go unfused: Dask would sort the parts of each fused task at every call.
        totals, pending = io.write(maps, folder / folders.MAPS, alongside=[sums, survey.pending])
        measured = survey.finish(pending)

        facts = {
            "recipe": maps.attrs["recipe"],
            "version": pa_unmix.__version__,
            "shape": ", ".join(f"{dim} {size}" for dim, size in survey.plan.stack.sizes.items()),
            "where": ", ".join(f"{_FRAME_WORDS[dim]} {at}" for dim, at in where.items()),
            "caution": " ".join([self.caution, *_cautions(measured, totals)]).strip(),
        }
        frame = frame.copy(data=dict(zip(frame.data_vars, pixels[:-1], strict=True)))
        if (change := measured.changes.get("so2")) is not None:
            frame[SO2_CHANGE] = thinned(change.isel(where, missing_dims="ignore")).variable.copy()
        anatomy = anatomy.copy(data=pixels[-1])
        digest = Digest(measured.table, measured.summary, frame, anatomy, measured.spectra, facts)
        digest.save(folder / folders.DIGEST)
        (folder / folders.RECIPE).write_text(facts["recipe"], "utf-8")
        io.write_table(measured.table, folder / folders.TABLE)
        io.write_table(measured.summary, folder / folders.SUMMARY)
        if measured.changes:
            changes = {str(image.name): image.variable for image in measured.changes.values()}
            grid = {dim: maps[dim].variable for dim in "zyx" if dim in maps.indexes}
            io.write(xr.Dataset(changes, grid, maps.attrs), folder / folders.CHANGES)
        if has_regions(scan.notes):
            scan.notes.save(folder / folders.NOTES)
        panels = map_panels(frame, self.recipe.spectra.colours)
        title = ", ".join(filter(None, [folder.parent.name, facts["where"]]))
        picture = overview(list(panels.values()), anatomy, frame["edges"], title)
        picture.save(folder / folders.OVERVIEW, compress_level=1)
        return digest


def areas_of(scan: Scan) -> Areas:
    everywhere = {WHOLE_SCAN: np.ones(scan.stack.shape[-2:], bool)}
    return find_areas(scan.notes if has_regions(scan.notes) else everywhere, scan.stack)


def _cautions(measured: Measured, saturation: tuple[Any, ...]) -> list[str]:
    cautions = []
    if saturation and (share := saturation[0] / max(saturation[1], 1)) > _SATURATED_SHARE:
        cautions.append(
            f"FCLS saturates in {share:.1%} of the pixels, whose amounts and sO2 are wrong: the "
            'scan is brighter than the spectra. Raise unmix.scale, or use method = "nnls".'
        )
    used = measured.table.groupby("region", sort=False)["pixels_used"].max()
    if empty := [repr(name) for name in used.index[used == 0]]:
        cautions.append(f"No pixel holds signal in {', '.join(empty[:10])}.")
    return cautions
