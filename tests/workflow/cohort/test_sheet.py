import pytest

from pa_unmix import InputError
from pa_unmix.workflow.cohort.sheet import Sheet


@pytest.fixture
def sheet(tmp_path):
    def written(text):
        (tmp_path / "sheet.csv").write_text(text, "utf-8")
        return Sheet(tmp_path / "sheet.csv")

    return written


@pytest.mark.parametrize(
    "text",
    [
        'scan,group,regions\n007,Control,"tumour, spine"\nday2/m2.tif,treated,\n',
        "Study 4;;\n\nGROUP;File name;ROI\nControl;007.TIF;tumour,spine\n;;\ntreated;day2\\m2;\n",
        "scan\tgroup\tregions\tweight\n007\tControl\ttumour\t1\n007\tcontrol\tspine\t1\nm2\ttreated\t\t2",
    ],
)
def test_a_sheet_as_people_write_it(sheet, text, tmp_path):
    entries = sheet(text).entries_for([tmp_path / "007.tif", tmp_path / "day2/m2.tif"])
    assert [entry[1:] for entry in entries] == [("Control", ("tumour", "spine")), ("treated", ())]


def test_what_is_unclear_is_named(sheet, tmp_path):
    scans = [tmp_path / "a/m.tif", tmp_path / "b/m.tif"]
    with pytest.raises(InputError, match="could be"):
        sheet("scan,group\nm,x").entries_for(scans)
    with pytest.raises(InputError, match="needs a header row"):
        sheet("mouse,group\nm,x")
    twice, absent = sheet("scan,group\na/m,x\na/m.tif,y").entries_for(scans)
    assert "two groups" in str(twice)
    assert "no row for m.tif" in str(absent)


def test_names_that_look_alike_match(sheet, tmp_path):
    rows = sheet("scan,group\n-,-\nM\N{LATIN SMALL LETTER A WITH DIAERESIS}use  1,x\n")
    scans = [tmp_path / "Ma\N{COMBINING DIAERESIS}use  1.tif"]
    assert [entry.group for entry in rows.entries_for(scans)] == ["x"]
    assert not rows.absent_from(scans)
