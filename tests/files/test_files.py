import csv
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from bayes_sens.files import check_writable, read_table, write_table, write_text

CLEAN = pd.DataFrame(
    {
        "treated": [1, 0, 1, 0] * 15,
        "change": [-1.5, 2.25, np.nan, 28.1] * 15,
        "age": range(20, 80),
        "city": ["Zürich", "Genève", "None", "Bern, Altstadt"] * 15,
    }
)
NAMES = list(CLEAN)
CSV = CLEAN.to_csv(index=False, lineterminator="\n")
EUROPEAN = CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")


@pytest.fixture
def read(tmp_path):
    def read(content, columns=("a", "b"), *, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, columns, **options)

    return read


def column(*cells, delimiter="\t"):
    """A file whose column b holds `cells`."""
    return "".join(f"{a}{delimiter}{b}\n" for a, b in [("a", "b"), *enumerate(cells)])


SAVED = {
    "clean": CSV,
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "decimal commas": EUROPEAN,
    "byte-order mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "windows, with a title": "Studie 2020\r\n\r\n" + EUROPEAN,
    "title from a spreadsheet": "Age study,,,\n,,,\n" + CSV,
    "blank rows": CSV.replace("Genève\n", "Genève\n\n,,,\n  \n", 1) + "\n,,,\n",
    "header spelling": CSV.replace("treated,change,age", " Treated ,CHANGE,age\u00a0"),
    "other columns": CLEAN.assign(note="#1").iloc[:, ::-1].to_csv(index=False),
    "spare delimiters": CSV.replace("\n", ",\n").replace(",\n", "\n", 1),
    "r": CLEAN.astype({"treated": bool}).to_csv(na_rep="NA", quoting=csv.QUOTE_NONNUMERIC),
    "yes and no": CLEAN.assign(treated=["Yes", "no", "YES ", "No"] * 15).to_csv(index=False),
    "whole numbers with a point": CLEAN.astype({"age": float}).to_csv(index=False),
    "typographic minus": CSV.replace("-", "\u2212"),
    "decomposed accents": CSV.replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("form", SAVED)
def test_text_files_read_as_the_clean_table(read, form):
    assert_frame_equal(read(SAVED[form], NAMES), CLEAN, check_exact=True)


@pytest.mark.parametrize("treated", [[1, 0], [True, False], ["Yes", "No"], pd.Categorical(["yes", "no"])])
@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".DTA"])
def test_binary_files_read_as_the_clean_table(tmp_path, suffix, treated):
    path = tmp_path / f"data{suffix}"
    data = CLEAN.assign(treated=pd.Series(treated).take([0, 1] * 30).array).rename(columns=str.upper)
    if suffix == ".xlsx":
        data.to_excel(path, startrow=2, startcol=1, index=False)
    elif suffix == ".parquet":
        data.set_index("CITY").to_parquet(path)
    else:
        data.astype({"CHANGE": "float32"}).to_stata(path, version=118)
    assert_frame_equal(read_table(path, NAMES), CLEAN, check_exact=True)


def test_a_first_quote_or_accent_far_down_is_read(read):
    data = read("a,b\n" + "1,plain\n" * 40_000 + '2,"Côte, ""Sud"""\n')
    assert data["b"].iloc[-1] == 'Côte, "Sud"'


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1", "NA", "", ".", "3"], {}, [1, None, None, None, 3]),
        (["TRUE", "NA", "FALSE"], {}, [1, None, 0]),
        (["1,234.5", "2,000", "1e-3"], {}, [1234.5, 2000, 0.001]),
        (["1.234,5", "2.000", "1 000,25"], {}, [1234.5, 2000, 1000.25]),
        (["0,125", "1,234"], {}, [0.125, 1.234]),
        (["1.234", "950"], {}, [1.234, 950]),
        (["1,234", "950"], {"decimal": ","}, [1.234, 950]),
        (["1,234", "950"], {"decimal": "."}, [1234, 950]),
        (["0.30000000000000004", "-inf"], {}, [0.1 + 0.2, -np.inf]),
        (["9007199254740993", ""], {}, [2**53 + 1, None]),
        (["1", "-99.0", "?", "4"], {"na_values": [-99, "?"]}, [1, None, None, 4]),
        (["Some", "None", ""], {}, ["Some", "None", None]),
        (["Yes", "No", "None"], {}, ["Yes", "No", "None"]),
        (["EU", "NA"], {"na_values": "NA"}, ["EU", None]),
        (["<5", "5-10", "10 mg", "0"], {}, ["<5", "5-10", "10 mg", "0"]),
        (["0", "1", "2", "3+"], {"categorical": ["b"]}, ["0", "1", "2", "3+"]),
        (["1,2", "1,3", "2"], {"categorical": ["b"]}, ["1,2", "1,3", "2"]),
    ],
)
def test_cells(read, cells, options, expected):
    values = read(column(*cells), **options)["b"]
    assert [None if pd.isna(value) else value for value in values] == expected


def test_na_among_labels_stays_a_label_and_is_pointed_out(read):
    with pytest.warns(UserWarning, match="'NA' in row 3, which is kept as a label"):
        assert read(column("EU", "NA"))["b"].tolist() == ["EU", "NA"]


def test_one_column_settles_the_decimal_mark_of_another(read):
    assert read("a;b\n70,5;1.234\n81;950\n")["b"].tolist() == [1234, 950]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (column("1", "2", "about 3"), "'b' has 'about 3' in row 4 among numbers"),
        (column("1", "2", "None"), "'None' in row 4.*NA values option"),
        (column(*(f"${n},200" for n in range(1, 12))), r"'\$1,200' in row 2.*11 such cells"),
        (column("1.5", "2.5", "3,5"), "'3,5' in row 4, which is not a number with the decimal mark '.'"),
        (column("950", "1,234"), "'1,234' in row 3, which may be 1234 or 1.234.*decimal option"),
        (column("950", "1.234", delimiter=";"), "may be 1.234 or 1234"),
        ("a,b\n1,2\n1,2,5\n1,2\n", "Row 3 has 3 cells where the table has 2"),
        ("a,b\n1,2,5\n1,3,5\n", "Row 2 has 3 cells where the table has 2"),
        ("a,b\n1,2\nSource: registry\n", "Row 3 has 1 cells"),
        ('a,b,c\n1,2,"x\n3,4,y\n5,6,z\n', "Row 2 opens a quote"),
        ("id,a,b\n1,0,1\n2,1,1\nTotal,1,2\n", "Row 4 starts with 'Total'"),
        ("a,b,b\n1,2,3\n", "Columns 2 and 3 of the file are each named 'b'"),
        ("a:b\n1:2\n", "Row 1 holds the column names.*delimiter option"),
        ("a,b\n", "no rows of data"),
        ("", "empty"),
    ],
)
def test_doubtful_files_are_refused_with_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_harmless_look_alikes_are_read(read):
    assert read("a,b\nAverage,1\nGood,2\nAverage,3\n")["b"].tolist() == [1, 2, 3]
    assert read('a,b,c\n1,2,"two\nlines"\n3,4,x\n')["b"].tolist() == [2, 4]
    assert read("a,B,b\n1,2,3\n")["b"].tolist() == [3]


def test_a_space_in_a_header_matches_an_underscore(read):
    assert read("Body  Mass,b\n70,2\n", ["body_mass"])["body_mass"].tolist() == [70]


def test_an_unknown_column_is_told_the_near_ones(read):
    with pytest.raises(ValueError, match=r"chnage.*change"):
        read("A title\n" + CSV, ["chnage"])


def test_delimiter_and_encoding_can_be_given(read):
    assert (
        read("a:b\n1:18\u201324\n".encode("cp1252"), delimiter=":", encoding="cp1252")["b"][0] == "18\u201324"
    )
    for encoding in ("utf-8", "no-such-encoding"):
        with pytest.raises(ValueError, match="encoding option"):
            read(CSV.encode("cp1252"), NAMES, encoding=encoding)


def test_a_guessed_encoding_shows_the_labels_that_depend_on_it(read):
    saved = SAVED["windows, with a title"].encode("cp1252")
    with pytest.warns(UserWarning, match="not Unicode.*'Zürich', 'Genève'.*encoding option"):
        assert_frame_equal(read(saved, NAMES), CLEAN)
    assert_frame_equal(read(saved, NAMES, encoding="cp1252"), CLEAN)
    assert_frame_equal(read(saved, NAMES[:3]), CLEAN[NAMES[:3]])


@pytest.mark.parametrize("others", [[1, 2], ["x", "y"]])
@pytest.mark.parametrize("suffix", [".xlsx", ".csv"])
def test_a_broken_formula_is_named(tmp_path, suffix, others):
    path, table = tmp_path / f"data{suffix}", pd.DataFrame({"a": [1, 2, 3], "b": [*others, "#DIV/0!"]})
    (table.to_excel if suffix == ".xlsx" else table.to_csv)(path, index=False)
    with pytest.raises(ValueError, match="'b' has '#DIV/0!' in row 4, a spreadsheet's error"):
        read_table(path, ["a", "b"])
    assert read_table(path, ["a", "b"], na_values=["#DIV/0!"])["b"].isna().tolist() == [False, False, True]


def test_the_sheet_is_the_one_with_the_columns(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
        CLEAN.to_excel(book, sheet_name="All")
        CLEAN[["age"]].head(3).to_excel(book, sheet_name="Pilot")
    assert_frame_equal(read_table(path, NAMES), CLEAN)
    assert len(read_table(path, ["age"], sheet="Pilot")) == 3
    with pytest.raises(ValueError, match=r"All, Pilot.*sheet option"):
        read_table(path, ["age"])
    with pytest.raises(ValueError, match="It has: About, All, Pilot"):
        read_table(path, ["age"], sheet="Data")


def test_stata_labels_keep_their_order_and_do_not_turn_numbers_into_labels(tmp_path):
    path = tmp_path / "data.dta"
    pd.DataFrame({"dose": [2, 1, 2], "age": [30, 99, 41]}).to_stata(
        path, value_labels={"dose": {1: "low", 2: "high"}, "age": {99: "Refused"}}
    )
    with pytest.raises(ValueError, match="'Refused' in row 2"):
        read_table(path, ["age"])
    data = read_table(path, ["dose", "age"], na_values=["Refused"])
    assert data["dose"].tolist() == ["high", "low", "high"]
    assert data["dose"].cat.categories.tolist() == ["low", "high"]
    assert data["age"].tolist() == [30, pd.NA, 41]


def test_parquet_decimals_are_numbers(tmp_path):
    pd.DataFrame({"a": [Decimal("1.250"), Decimal("2.000")]}).to_parquet(tmp_path / "data.parquet")
    assert read_table(tmp_path / "data.parquet", ["a"])["a"].tolist() == [1.25, 2]


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".dta", ".sav"])
def test_a_file_that_is_not_what_its_name_says_is_refused(read, suffix):
    with pytest.raises(ValueError, match="Cannot read"):
        read(CSV, NAMES, name=f"data{suffix}")


RESULTS = pd.DataFrame(
    {
        "=label": ["=1+1", "-2+3", "@x", "<script>", "âge", "-1.5"],
        "value": [-0.1 - 0.2, 1 / 3, 1e-300, -np.inf, np.nan, 2.0],
        "rank": [-1, 2, 3, 4, 5, 6],
        "reachable": [True, False] * 3,
    }
)


@pytest.mark.parametrize(("suffix", "delimiter"), [(".csv", ","), (".tsv", "\t")])
def test_text_output_keeps_every_digit_and_runs_no_formula(tmp_path, suffix, delimiter):
    path, before = tmp_path / f"out{suffix}", RESULTS.copy()
    write_table(RESULTS, path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        labels, values, ranks, _ = zip(*csv.reader(file, delimiter=delimiter), strict=True)
    assert labels == ("'=label", "'=1+1", "'-2+3", "'@x", "<script>", "âge", "-1.5")
    np.testing.assert_array_equal([float(value or "nan") for value in values[1:]], RESULTS["value"])
    assert ranks[:3] == ("rank", "-1", "2")
    assert_frame_equal(RESULTS, before)


def test_a_workbook_keeps_every_digit_and_runs_no_formula(tmp_path):
    write_table(RESULTS, tmp_path / "out.xlsx")
    labels, values, ranks, reachable = openpyxl.load_workbook(tmp_path / "out.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in labels] == [
        (s, "s") for s in ["=label", *RESULTS["=label"]]
    ]
    assert [cell.value for cell in values[1:]] == [-0.1 - 0.2, 1 / 3, 1e-300, "-inf", None, 2]
    assert ranks[1].value == -1
    assert reachable[1].value is True


def test_an_index_of_labels_is_written(tmp_path):
    write_table(pd.DataFrame({"n": [3]}, index=pd.Index(["sex=0"], name="stratum")), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "stratum,n\nsex=0,3\n"


@pytest.mark.parametrize("name", ["out.html", "out.csv", "out.xlsx"])
def test_a_failed_write_changes_nothing(tmp_path, monkeypatch, name):
    def fill_the_disk(*arguments, **options):
        next(path for path in arguments if isinstance(path, Path)).write_bytes(b"half")
        raise OSError("No space left on device")

    path = tmp_path / name
    path.write_bytes(b"earlier")
    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    monkeypatch.setattr(openpyxl.Workbook, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        write_text("new", path) if name == "out.html" else write_table(RESULTS, path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"earlier"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
def test_overwriting_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "private.html", tmp_path / "link.html"
    target.touch(mode=0o600)
    link.symlink_to(target)
    write_text("τ", link)
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == ("τ".encode(), 0o600)


def test_check_writable_refuses_early_and_creates_nothing(tmp_path):
    check_writable(tmp_path / "out.csv", table=True)
    with pytest.raises(FileNotFoundError, match="no folder"):
        check_writable(tmp_path / "absent" / "out.csv")
    with pytest.raises(OSError, match="is a folder"):
        check_writable(tmp_path)
    with pytest.raises(ValueError, match=r"\.csv, \.tsv, \.xlsx"):
        check_writable(tmp_path / "out.pdf", table=True)
    assert not list(tmp_path.iterdir())
