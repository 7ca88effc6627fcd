"""Input past a limit is refused before any work, here under a cap on memory and time."""

import subprocess
import sys

import pytest

CAPPED = """
import resource, time
import numpy as np, psutil
import pa_unmix as pu

[getattr(pu, name) for name in pu.__all__]
room = psutil.Process().memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (room, room))

def huge(*shape, dims=None):
    bands = 700 + np.arange(shape[0]) / 8
    return pu.as_stack(np.broadcast_to(np.float32(1), shape), bands, dims=dims)

wide = huge(100, 3000, 3000)
many = pu.as_spectra(np.eye(33, 100), wide.wavelength)
with open("long.toml", "wb") as file:
    file.truncate(2**28)
for work in (
    lambda: huge(2049, 4, 4),
    lambda: huge(2, 10**6 + 1, 4, 4, dims=("wavelength", "t", "y", "x")),
    lambda: huge(2, 10**5, 10**5),
    lambda: pu.library("Hb", "700:900:1e-9"),
    lambda: pu.fcls(wide, many),
    lambda: pu.vca(wide, 33),
    lambda: pu.ica(wide, 33),
    lambda: pu.ssms_clusters(wide),
    lambda: pu.Recipe.load("long.toml"),
):
    start = time.process_time()
    try:
        work()
    except pu.InputError as error:
        print(time.process_time() - start < 2, error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_refusals_are_quick_and_small(tmp_path):
    ended = subprocess.run(
        [sys.executable, "-c", CAPPED], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert ended.returncode == 0, ended.stderr
    limits = ["2,048", "1,000,000", "1,073,741,824", "2048", "32", "32", "32", "671,088", "16 MB"]
    for line, limit in zip(ended.stdout.splitlines(), limits, strict=True):
        assert line.startswith("True")
        assert limit in line
