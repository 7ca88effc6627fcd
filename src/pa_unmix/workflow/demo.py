"""A first result without any file of the user's."""

from pathlib import Path

from pa_unmix.io import write
from pa_unmix.simulate.tumour import tumour
from pa_unmix.workflow.cohort.batch import Outcome, run


def run_demo(out: Path) -> tuple[Path, Outcome]:
    """Write a simulated scan and its results into ``out``. What is there already is kept."""
    scan = out / "simulated-tumour.ome.zarr"
    if not scan.exists():
        write(tumour()["stack"], scan)
    (outcome,) = run([scan], out)
    return scan, outcome
