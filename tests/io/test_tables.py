import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr

import pa_unmix as pu
from pa_unmix import io

CLEAN = "nm,HbO2,Hb\n700,1.5,4\n750.5,2,5.25\n800,3,6\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
TABLES = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "quoted commas": 'nm,HbO2,Hb\n700,"1,5",4\n"750,5",2,"5,25"\n800,3,6',
    "tabs": SEMICOLONS.replace(";", "\t"),
    "spaces": "  " + SEMICOLONS.replace(";", "   "),
    "spaced header": "Wavelength (nm)  HbO2 (cm-1/M)  Hb (cm-1/M)\n" + CLEAN[11:].replace(",", " "),
    "title": "Blood, measured on 2 May\n\nscans,10\n" + CLEAN + ",,\nEnd of data\n",
    "excel": "\ufeffsep=;\r\n" + SEMICOLONS.replace("\n", ";\r\n;;;\r\n"),
    "units": CLEAN.replace("nm,HbO2,Hb", "lambda,HbO2 (cm-1/M),hb [cm-1/M]\nnm,a.u.,a.u."),
    "comment": "# from the lab\n# " + CLEAN,
    "descending": "nm,HbO2,Hb\n800,3,6\n750.5,2,5.25\n700,1.5,4\n",
    "on its side": "nm,700,750.5,800\nHbO2,1.5,2,3\nHb,4,5.25,6\n",
    "numbered": ",nm,HbO2,Hb\n0,700,1.5,4\n1,750.5,2,5.25\n2,800,3,6\n",
    "wavelength last": "HbO2,Hb,Wavelength\n1.5,4,700\n2,5.25,750.5\n3,6,800\n",
    "pairs": "HbO2,,Hb,\nWavelength (nm),Abs,Wavelength (nm),Abs\n"
    "700,1.5,800,6\n750.5,2,750.5,5.25\n800,3,700,4\n",
}


def check(spectra):
    assert spectra["wavelength"].values.tolist() == [700, 750.5, 800]
    assert spectra.values.tolist() == [[1.5, 2, 3], [4, 5.25, 6]]
    assert spectra["absorber"].values.tolist() == ["HbO2", "Hb"]
    assert spectra["unit"].values.tolist() == ["table"] * 2


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_tables_as_people_save_them(tmp_path, name, encoding):
    text = TABLES[name] if encoding == "utf-8" else TABLES[name].lstrip("\ufeff")
    (tmp_path / "a.CSV").write_text(text, encoding, newline="")
    check(pu.read_spectra(tmp_path / "a.CSV"))


def test_a_sheet_with_a_title_and_margins(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet()
    for row in (
        ["Blood"],
        [],
        ["nm", "HbO2", "Hb"],
        [700, 1.5, 4],
        ["750,5", 2, 5.25],
        [800, 3, 6],
    ):
        sheet.append([None, *row] if len(row) > 1 else row)
    book.save(tmp_path / "a.xlsx")
    check(pu.read_spectra(tmp_path / "a.xlsx"))


def test_thousands_separators_are_read_only_where_they_are_sure():
    cells = ["1,794.5", "1.794,5", "1\N{NO-BREAK SPACE}794,5", "1,5E3", "1,7,5", "1_0"]
    assert list(map(io.to_number, cells)) == [1794.5, 1794.5, 1794.5, 1500, None, None]


def test_without_a_header_the_file_names_the_spectrum(tmp_path):
    (tmp_path / "ICG.txt").write_text("Integration time: 10\n>>>Begin<<<\n700 1,5\n800 2,5\n")
    spectra = pu.read_spectra(tmp_path / "ICG.txt")
    assert (spectra["absorber"].item(), spectra.values.tolist()) == ("ICG", [[1.5, 2.5]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("nm,a,b\n700,1,2 mm\n800,2,3 mm", "'2 mm'"),
        ("a,b\nc,d", "no rows of numbers"),
        ("nm,a\n700,1\n750,oops\n800,2", "'oops'.*not a number"),
        ("nm,a,b\nabout 700,1,2\n750,2,3\n800,3,4", "'about 700'"),
        ("nm,a\n700,1\n750,2\n#REF!,3", "'#REF!'"),
        ("nm,a\nNaN,1\n750,2\n800,3", "1 has no wavelength"),
        ("nm,HbO2,Hb\n700,1,\n800,2,", "Hb has no numbers"),
        ("nm,a\n700,1\n700,2", "700 nm occurs twice"),
        ("um,a\n0.7,1\n0.8,2", "micrometres"),
        ("nm;a\n700;1,794\n800;761.5", "1,794"),
        ("nm,a\n700,1,5\n800,2,5", "more cells"),
        ("nm,a\n700,1\n800,2\n900 nm?,3", "900 nm"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(pu.InputError, match=f"a.csv: .*{message}"):
        pu.read_spectra(tmp_path / "a.csv")


@pytest.mark.parametrize("ending", [".csv", ".xlsx"])
def test_spectra_keep_their_unit_and_absorber(tmp_path, ending):
    names = ["tumour; é (left)", "=1+1", "Hb", "3", "wavelength 1"]
    values = [[0.1, np.nan], [2, 3], [4, 5], [6, 7], [8, 9]]
    picked = pu.declare(pu.as_spectra(values, [700, 800], names), {names[0]: "HbO2", "Hb": ""})
    for spectra in (picked, pu.library(["Hb", "water"], [700, 800])):
        io.write_spectra(spectra, tmp_path / f"a{ending}")
        xr.testing.assert_allclose(pu.read_spectra(tmp_path / f"a{ending}"), spectra, 1e-14, 0)


@pytest.mark.parametrize("ending", [".csv", ".xlsx"])
def test_text_stays_text(tmp_path, ending):
    names = ["=1+1", "@a", "007", "é, b", "'=x"]
    path = tmp_path / f"a{ending}"
    io.write_table(pd.DataFrame({"=name": names, "so2": [-0.5, np.nan, 1, 2, 3]}), path)
    rows = io.read_rows(path)
    assert [row[0] for row in rows] == ["=name", *names]
    assert [io.to_number(row[1]) for row in rows[1:3]] == [-0.5, None]
    if ending == ".xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook(path).active["A"]} == {"s"}
    else:
        assert "\n=" not in path.read_text("utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["Contrôle", "Müller", "µM", "é", "±5 °C"])
def test_accents_survive_each_encoding(tmp_path, encoding, word):
    (tmp_path / "t.csv").write_text(f"scan;group\nm1;{word}\n", encoding)
    assert io.read_rows(tmp_path / "t.csv")[1] == ["m1", word]
