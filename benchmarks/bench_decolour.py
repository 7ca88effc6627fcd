"""Decoloured sO2: its error beside linear unmixing's, its uncertainty, and its speed.

The Monte Carlo scenes and the forearm need PA_UNMIX_TEST_DATA.
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import decolour_scoring as scoring
import numpy as np
from timing import Row, best_times, duration, show, within

import pa_unmix as pu
from pa_unmix.oxygen.decolour import decolour_spectra
from pa_unmix.simulate.tissue import haemoglobins, tissue


def scene_rows(name, scenes, *, each_scene, surface=0):
    for band_limited, view in ((False, "full band"), (True, "band-limited")):
        cases = scoring.scanned(scenes, band_limited=band_limited)
        results = [pu.decolour(case.stack, mask=case.mask, surface=surface) for case in cases]
        ours = np.array([c.error(r.so2.values) for c, r in zip(cases, results, strict=True)])
        linear = scoring.errors(lambda case: scoring.linear(case.stack), cases)
        work, ratio = f"decolour, {name}, {view}", ours.mean() / linear.mean()
        figures = f"{ours.mean():.1f} points", f"linear: {linear.mean():.1f}"
        yield Row(work, *figures, f"{ratio:.2f} of the error", "0.5 or less", ratio <= 0.5)
        if each_scene:
            worst = np.argmax(ours - linear)
            gap = ours[worst] - linear[worst]
            figures = f"{ours[worst]:.1f} points", f"linear: {linear[worst]:.1f}"
            yield Row(f"{work}, least gain", *figures, f"{gap:+.1f}", "+1 or less", gap <= 1)
        share = scoring.coverage(cases, results)
        met = 0.85 <= share <= 0.99
        yield Row(f"{work}, within 2 SD", f"{share:.1%}", "", "", "85 to 99 %", met)


def default_rows(scenes):
    """With no surface stated: where the skin is on the top row, under water, and cropped away."""
    under_water = [scene.pad(y=(25, 0), constant_values=0) for scene in scenes]
    under_water = [
        scene.assign_coords(y=0.1 * np.arange(scene.sizes["y"])) for scene in under_water
    ]
    for view, band_limited in (("full band", False), ("band-limited", True)):
        cases = scoring.scanned(scenes, band_limited=band_limited)
        for where, own in {
            "skin on the top row": cases,
            "skin under water": scoring.scanned(under_water, band_limited=band_limited),
            "top 4 mm cropped away": [c for c in (case.below(40) for case in cases) if c.regions()],
        }.items():
            figures = []
            for surface in (None, "none"):
                results = [pu.decolour(c.stack, mask=c.mask, surface=surface) for c in own]
                errors = [c.error(r.so2.values) for c, r in zip(own, results, strict=True)]
                figures.append((np.nanmean(errors), scoring.coverage(own, results)))
            (ours, share), (alone, _) = figures
            linear = scoring.errors(lambda case: scoring.linear(case.stack), own).mean()
            peers = f"spectrum alone: {alone:.1f}; linear: {linear:.1f}"
            work = f"decolour by default, {where}, {view}"
            yield Row(
                work, f"{ours:.1f} points", peers, f"{share:.0%} within 2 SD", "reported", True
            )


def forearm_rows(data):
    stack = scoring.arteries(data)
    found = pu.decolour(stack).so2.values[0]
    listed, peer = (
        ", ".join(f"{v:.2f}" for v in found),
        f"linear: {scoring.linear(stack).mean():.2f}",
    )
    mean = found.mean()
    yield Row(
        "decolour, four real arteries", listed, peer, f"{mean:.3f}", "0.95 or more", mean >= 0.95
    )

    stack, inside = scoring.vessel(data, "vein")
    water = {"water_mm": scoring.FOREARM_WATER_MM}
    pixels = pu.decolour(stack, mask=inside.all("wavelength"), **water).so2.median()
    spectrum = pu.decolour(stack.where(inside).mean(["t", "y", "x"]), **water).so2
    for what, value in (("median pixel", float(pixels)), ("mean spectrum", spectrum.item())):
        yield Row(
            f"decolour, real vein, {what}", f"{value:.2f}", "", "", "under 0.75", value < 0.75
        )


def uncoloured_row():
    so2, worst = np.linspace(0.1, 1, 19), 0.0
    for bands in (np.arange(700, 901, 20), np.arange(680, 971, 5), [700, 730, 760, 800, 850]):
        spectra = haemoglobins(np.array(bands)).T @ [so2, 1 - so2]
        stripes = pu.as_stack(spectra[:, None].repeat(32, 1).repeat(4, 2), bands, pixel_mm=0.1)
        gaps = [pu.decolour(stripes, surface=s).so2.values - so2.repeat(4) for s in (None, 0)]
        gaps.append(decolour_spectra(spectra, bands)[0] - so2)
        worst = np.max([worst, *(100 * np.abs(gap).max() for gap in gaps)])
    work = "decolour, blood with no colouring, worst"
    return Row(work, f"{worst:.1f} points", "", "", "8 or less", worst <= 8)


def speed_rows():
    clean = np.tile(tissue(seed=1).pressure.values, (1, 4, 4))
    noise = np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    stack = pu.as_stack(clean + scoring.NOISE * clean.max() * noise, "700:900:20", pixel_mm=0.1)
    plain, sought, with_surface = best_times(
        lambda: pu.unmix(stack), lambda: pu.decolour(stack), lambda: pu.decolour(stack, surface=0)
    )
    yield within("decolour, 512 x 512 x 11", sought, plain, "unmix", 10)
    yield within("decolour, 512 x 512 x 11, with a surface", with_surface, plain, "unmix", 10)
    start = time.perf_counter()
    decolour_spectra(np.ones(9), "701:901:25")
    took = time.perf_counter() - start
    yield Row("decolour, preparing new bands", duration(took), "", "", "seconds at most", took < 5)


def rows() -> Iterator[Row]:
    if folder := os.environ.get("PA_UNMIX_TEST_DATA"):
        scenes = scoring.monte_carlo_scenes(Path(folder))
        yield from scene_rows("Monte Carlo scenes", scenes, each_scene=True)
        yield from scene_rows("the same, no surface stated", scenes, each_scene=True, surface=None)
        for bands in ([700, 740, 780, 820, 860, 900], [700, 720, 760, 800, 860]):
            fewer = [scene.sel(wavelength=bands) for scene in scenes]
            yield from scene_rows(f"the same at {len(bands)} bands", fewer, each_scene=True)
        yield from forearm_rows(Path(folder))
    scenes = scoring.own_scenes(60)
    yield from scene_rows("unseen simulated scenes", scenes, each_scene=False)
    yield from default_rows(scenes)
    yield uncoloured_row()
    yield from speed_rows()


if __name__ == "__main__":
    show(rows())
