"""The default recipe against PATATO's unmixer and sO2 calculator, on usual and unusual input."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import patato
from scans import CUBES, as_stack, cube, wavelengths
from timing import Row, best_times, faster, show

import pa_unmix as pu

NO_MASK = pu.Recipe(mask={"method": "none"})


def with_patato(values: np.ndarray) -> Callable[[], object]:
    bands = wavelengths(values.shape[1])
    images = patato.Reconstruction(values[:, :, None], bands, field_of_view=[0.025, 0.025, 0])

    def unmix() -> object:
        unmixed = patato.SpectralUnmixer(["Hb", "HbO2"], bands).run(images, None)[0]
        return patato.SO2Calculator().run(unmixed, None)

    return unmix


def rows() -> Iterator[Row]:
    values = cube(60, 15, 333)
    stack = as_stack(values)
    masked, plain, peer = best_times(
        partial(pu.unmix, stack), partial(pu.unmix, stack, NO_MASK), with_patato(values)
    )
    yield faster("`unmix`, 60 frames of 15 x 333 x 333", masked, peer, "PATATO", 2)
    yield faster("the same with the mask off", plain, peer, "PATATO", 4)

    tracemalloc.start()
    maps = pu.unmix(stack)
    extra = (tracemalloc.get_traced_memory()[1] - maps.nbytes) / values.nbytes
    tracemalloc.stop()
    share = f"{extra:.1%} of the input"
    yield Row("memory beyond the outputs", share, "", "", "10% or less", extra <= 0.1)

    for name, make in CUBES.items():
        other = make()
        if not isinstance(other, np.ndarray):  # PATATO takes nothing lazy
            continue
        ours, peer = best_times(partial(pu.unmix, as_stack(other)), with_patato(other), rounds=3)
        yield faster(f"`unmix`, {name}", ours, peer, "PATATO", 2)


if __name__ == "__main__":
    show(rows())
