import csv
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

from bayes_sens.files import check_writable, read_table, write_table, write_text
from bayes_sens.files.read import other_columns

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
    "classic mac, with a title": "Export, May\r" + EUROPEAN.replace("\r\n", "\r"),
    "bars under a title": "Age study\n" + CLEAN.to_csv(index=False, sep="|"),
    "a space after each comma": CSV.replace(",", ", ").replace(",  ", ", "),
    "aligned with spaces": "".join(
        f'  {t:>7} {change:>8} {age:<4} "{city}" \n' for t, change, age, city in [NAMES, *CLEAN.to_numpy()]
    ),
    "a spare delimiter in the header": CSV.replace("\n", ",\n", 1),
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
        (["250.1", "250.10", "01", "1", "NA"], {"categorical": ["b"]}, ["250.1", "250.10", "01", "1", None]),
        (["1E5", "1e5", "09"], {"categorical": ["b"], "na_values": 9}, ["1E5", "1e5", "09"]),
        (["Y", "N", "2020-01-01"], {"categorical": ["b"]}, ["Y", "N", "2020-01-01"]),
        (["10", "2", "9"], {"categorical": ["b"], "na_values": 9}, [10, 2, None]),
        (["1.000", "2.500"], {"na_values": 1000}, [1, 2.5]),
        (["9.999", "2,5"], {"na_values": 9999}, [None, 2.5]),
        (["yes", "no", "-9.0"], {"na_values": -9}, [1, 0, None]),
        (["12-34-5678", "56-78-1234"], {}, ["12-34-5678", "56-78-1234"]),
        (["1,2", "1,3", "2"], {"categorical": ["b"]}, ["1,2", "1,3", "2"]),
    ],
)
def test_cells(read, cells, options, expected):
    values = read(column(*cells), **options)["b"]
    assert [None if pd.isna(value) else value for value in values] == expected


def test_missing_codes_can_be_given_for_one_column(read):
    data = read("a,b\n7,7\n9,9\n-1,1\n", na_values=[-1, {"B": [7, 9]}])
    assert data.fillna(0).to_dict("list") == {"a": [7, 9, 0], "b": [0, 0, 1]}
    with pytest.raises(ValueError, match="na_values= names 'c'"):
        read("a,b\n1,2\n", na_values={"c": 9})


DAYS = pd.Series(pd.to_datetime(["2020-01-31", "1955-09-02", None]), dtype="datetime64[us]", name="b")


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d%b%Y", "%d-%b-%Y", "%B %d, %Y", "%d %B %Y"]
)
@pytest.mark.parametrize("clock", ["", " %H:%M", "T%H:%M:%SZ", " %I:%M %p"])
def test_dates_read_however_they_are_written(read, form, clock):
    dates = DAYS + np.timedelta64(845 if clock else 0, "m")
    assert_series_equal(read(column(*dates.dt.strftime(form + clock).fillna("NA")))["b"], dates)


def test_a_date_format_takes_a_time_and_is_never_overruled(read):
    dates = column("01/02/2020 10:00", "13/02/2020 11:00")
    assert read(dates, date_format="%d/%m/%Y")["b"][0] == pd.Timestamp(2020, 2, 1, 10)
    with pytest.raises(ValueError, match="'13/02/2020 11:00' in row 3 among dates"):
        read(dates, date_format="%m/%d/%Y")


def test_a_very_long_cell_is_read_and_an_open_quote_in_a_long_file_is_named(read):
    assert len(read("a;b\n1;" + "x" * 200_000)["b"][0]) == 200_000
    for row in ('3;"4', '"3;4'):
        with pytest.raises(ValueError, match="Row 3 opens a quote"):
            read(f"a;b\n1;2\n{row}\n" + "5;6\n" * 50_000)


def test_many_dates_with_dots_are_not_amounts(read):
    dates = pd.date_range("2021-01-05", periods=30)
    assert read(column(*dates.strftime("%d.%m.%Y")))["b"].tolist() == dates.tolist()


def test_a_long_column_without_repeats_keeps_its_rows(read):
    cells = [f"{row}.5" for row in range(6000)]
    assert read(column(*cells, "NA"))["b"].fillna(-1).tolist() == [*map(float, cells), -1]
    with pytest.raises(ValueError, match="'x' in row 6002"):
        read(column(*cells, "x"))


def test_a_date_format_settles_the_order_and_leaves_other_dates_alone(read):
    data = read("a,b\n01/02/20,2020-02-01 02:00+02:00\n", date_format="%d/%m/%y")
    assert data.iloc[0].tolist() == [pd.Timestamp(2020, 2, 1)] * 2


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".dta", ".sav", ".xpt", ".sas7bdat"])
def test_stored_dates_and_zeros(tmp_path, suffix):
    path, data = tmp_path / f"data{suffix}", pd.DataFrame({"a": [0.0, 1.0, 0.0], "b": DAYS})
    writers = {
        ".xlsx": pd.DataFrame.to_excel,
        ".parquet": pd.DataFrame.to_parquet,
        ".dta": pd.DataFrame.to_stata,
        ".sav": pyreadstat.write_sav,
        ".xpt": pyreadstat.write_xport,
        ".sas7bdat": pyreadstat.write_sas7bdat,
    }
    writers[suffix](data, path)
    assert_frame_equal(read_table(path, ["a", "b"]), data.astype({"a": int}), check_exact=True)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".dta"])
def test_a_relative_path_may_hold_a_colon(tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(tmp_path)
    write = {".xlsx": "to_excel", ".dta": "to_stata"}.get(suffix, f"to_{suffix[1:]}")
    getattr(CLEAN[["age"]], write)(tmp_path / f"wave:2{suffix}")
    assert_frame_equal(read_table(f"wave:2{suffix}", ["age"]), CLEAN[["age"]])


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [("cp1250", "Łódź Gdańsk Wrocław"), ("cp1251", "Москва Казань Пермь"), ("cp932", "東京 さいたま 札幌")],
)
def test_other_encodings_are_told_from_labels_far_down(read, encoding, labels):
    cells = ["Other"] * 30_000 + labels.split() * 10
    with pytest.warns(UserWarning, match="not Unicode"):
        data = read(column(*cells).encode(encoding))
    assert data["b"].tolist() == cells


def test_na_among_labels_stays_a_label_and_is_pointed_out(read):
    with pytest.warns(UserWarning, match="'NA' in row 3, which is kept as a label"):
        assert read(column("EU", "NA"))["b"].tolist() == ["EU", "NA"]


def test_one_column_settles_the_decimal_mark_of_another(read):
    assert read("a;b\n70,5;1.234\n81;950\n")["b"].tolist() == [1234, 950]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (column("1", "2", "about 3"), "'b' has 'about 3' in row 4 among numbers"),
        (column("1", "2", "None"), "'None' in row 4.*na_values="),
        (column(*(f"${n},200" for n in range(1, 12))), r"'\$1,200' in row 2.*11 such cells"),
        (column("1.5", "2.5", "3,5"), "'3,5' in row 4, which is not a number with the decimal mark '.'"),
        (column("950", "1,234"), "'1,234' in row 3, which may be 1234 or 1.234.*decimal="),
        (column("950", "1.234", delimiter=";"), "may be 1.234 or 1234"),
        ("a,b\n1,2\n1,2,5\n1,2\n", "Row 3 has 3 cells where the table has 2"),
        ("a,b\n1,2,5\n1,3,5\n", "Row 2 has 3 cells where the table has 2"),
        ("a,b\n1,2\nSource: registry\n", "Row 3 has 1 cells"),
        ('a,b,c\n1,2,"x\n3,4,y\n5,6,z\n', "Row 2 opens a quote"),
        ("id,a,b\n1,0,1\n2,1,1\nTotal,1,2\n", "Row 4 starts with 'Total'"),
        ("a,b,b\n1,2,3\n", "Columns 2 and 3 of the file are each named 'b'"),
        ("a:b\n1:2\n", "The data has: 'a:b'.*delimiter="),
        ("a,b\n\n1,2\n \n3,4\n5,x\n", "'x' in row 6"),
        ('a,b,c\n1,2,3\n1,"2,3\n4,5,6\n', "Row 3 opens a quote"),
        (column("01/02/2020", "03/04/2020"), "'01/02/2020' in row 2.*day or the month.*date_format="),
        (column("13/02/50", "25/04/61"), "without its century.*date_format="),
        (column("13/02/2020", "25/04/2020", "04/25/2020"), "'04/25/2020' in row 4 among dates"),
        (column("2020-02-01", "2020-02-02", "2020-02-30"), "'2020-02-30' in row 4 among dates"),
        (column("2020-02-01", "2020-02-02", "pending"), "'pending' in row 4 among dates"),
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
        with pytest.raises(ValueError, match="encoding="):
            read(CSV.encode("cp1252"), NAMES, encoding=encoding)


def test_a_guessed_encoding_shows_the_labels_that_depend_on_it(read):
    saved = SAVED["windows, with a title"].encode("cp1252")
    with pytest.warns(UserWarning, match="not Unicode.*'Zürich', 'Genève'.*encoding="):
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
    with pytest.raises(ValueError, match=r"All, Pilot.*sheet="):
        read_table(path, ["age"])
    with pytest.raises(ValueError, match="It has: About, All, Pilot"):
        read_table(path, ["age"], sheet="Data")


def test_parquet_categories_keep_their_order(tmp_path):
    dose = pd.Categorical(["high", "low", None], ["low", "high"], ordered=True)
    pd.DataFrame({"dose": dose}).to_parquet(tmp_path / "data.parquet")
    assert_series_equal(read_table(tmp_path / "data.parquet", ["dose"])["dose"], pd.Series(dose, name="dose"))


def test_parquet_decimals_are_numbers(tmp_path):
    pd.DataFrame({"a": [Decimal("1.250"), Decimal("2.000")]}).to_parquet(tmp_path / "data.parquet")
    assert read_table(tmp_path / "data.parquet", ["a"])["a"].tolist() == [1.25, 2]


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".dta", ".sav", ".xpt", ".sas7bdat", ".pdf"])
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


def test_categorical_finds_its_column_as_the_header_is_found(read):
    content = "a,b\n1,250.1\n0,250.10\n"
    assert read(content, categorical=["B"])["b"].tolist() == ["250.1", "250.10"]
    with pytest.raises(ValueError, match="names 'c', and the columns"):
        read(content, categorical=["c"])


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".dta"])
def test_other_columns_come_unchecked(tmp_path, suffix):
    table, path = pd.DataFrame({"note": ["1", "2", "#REF!"], "Age": [30, 40, 50]}), tmp_path / f"data{suffix}"
    writers = {".csv": write_table, ".xlsx": write_table, ".dta": pyreadstat.write_dta}
    writers.get(suffix, pd.DataFrame.to_parquet)(table, path)
    rest = other_columns(path, ["age"], encoding=None, delimiter=None, sheet=None)
    assert rest.to_dict() == table[["note"]].to_dict()


def test_other_columns_may_be_nameless_repeated_or_spare(tmp_path):
    (path := tmp_path / "data.csv").write_text(",a,c,c,\n1,2,3,4\n")
    assert list(other_columns(path, ["a"], encoding=None, delimiter=None, sheet=None)) == ["column 1", "c"]
