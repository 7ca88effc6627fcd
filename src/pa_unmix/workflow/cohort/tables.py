"""The files of the whole cohort: its two long tables, and its report."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from pa_unmix import io
from pa_unmix.errors import InputError
from pa_unmix.workflow.cohort import folders
from pa_unmix.workflow.cohort.report import Member, write_report
from pa_unmix.workflow.recipe import Recipe


def write_cohort(out: Path, members: Sequence[Member], recipe: Recipe) -> None:
    """``Tumour`` in one scan and ``tumour`` in the others are one region."""
    spellings = Counter(name for m in members if m.digest for name in m.digest.regions)
    usual = {name.casefold(): name for name, _ in reversed(spellings.most_common())}
    members = [m._replace(digest=m.digest and m.digest.respelled(usual)) for m in members]
    table, summary = (_joined(members, key) for key in ("table", "summary"))

    def write(stage: Path) -> None:
        io.write_table(table, stage / folders.TABLE)
        io.write_table(summary, stage / folders.SUMMARY)
        write_report(stage / folders.REPORT, members, table, summary, recipe)

    try:
        folders.fill_cohort_files(out, write)
    except OSError as error:
        raise InputError(
            f"Cannot write the cohort's tables and report in {out} ({error.strerror}). Close them "
            "in other programs and run again: the scans that are done will be skipped."
        ) from error


def _joined(members: Sequence[Member], key: str) -> pd.DataFrame:
    found = [member for member in members if member.digest]
    tables = [getattr(member.digest, key) for member in found]
    joined = pd.concat(tables, ignore_index=True)
    lengths = list(map(len, tables))
    joined.insert(0, "group", np.repeat([member.group for member in found], lengths))
    joined.insert(0, "scan", np.repeat([member.name for member in found], lengths))
    return joined
