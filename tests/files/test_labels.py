import pandas as pd
import pyreadstat
import pytest

from bayes_sens.files import level, read_table


@pytest.fixture(params=[".dta", ".sav"])
def read(request, tmp_path):
    def read(values, labels, **options):
        path, data = tmp_path / f"survey{request.param}", pd.DataFrame({"x": values})
        write = pyreadstat.write_dta if request.param == ".dta" else pyreadstat.write_sav
        write(data, path, variable_value_labels={"x": labels})
        return read_table(path, ["x"], **options)

    return read


DOSE = {1: "low", 2: "high", 9: "Refused"}


@pytest.mark.parametrize(
    ("values", "labels", "options", "expected"),
    [
        ([2, 1, 9], DOSE, {}, ["high", "low", "Refused"]),
        ([2, 1, 9], DOSE, {"na_values": 9}, ["high", "low", None]),
        ([2, 1, 9], DOSE, {"na_values": {"x": "Refused"}}, ["high", "low", None]),
        ([2, 1, 9], DOSE, {"na_values": "Refused", "codes": ["x"]}, [2, 1, None]),
        ([2, 1, 3], DOSE, {}, ["high", "low", "3"]),
        ([1, 2, 7], {1: "Yes", 2: "No", 7: "Refused"}, {"na_values": 7}, [1, 0, None]),
        ([1, 2, 3], {1: "Own", 2: "Other", 3: "Other"}, {}, ["Own", "Other (2)", "Other (3)"]),
        ([1, 2], {1: "2", 2: "5"}, {"na_values": 2}, [None, 5]),
        ([30, 31, 85], {85: "85 and over"}, {}, [30, 31, 85]),
        ([1, 2, 3, 4, 5], {1: "Poor", 5: "Excellent"}, {}, [1, 2, 3, 4, 5]),
        ([1, 2, 3], {1: "Poor"}, {"categorical": ["x"]}, ["Poor", "2", "3"]),
        ([30, 41, 99], {99: "Refused"}, {"na_values": "Refused"}, [30, 41, None]),
        ([30, 41, 99], {99: "Top code"}, {"codes": "x"}, [30, 41, 99]),
    ],
)
def test_a_labelled_column(read, values, labels, options, expected):
    assert [None if pd.isna(value) else value for value in read(values, labels, **options)["x"]] == expected


def test_labels_are_ordered_by_their_codes(read):
    assert read([2, 1], DOSE)["x"].dtype == pd.CategoricalDtype(["low", "high"], ordered=True)


@pytest.mark.parametrize(("code", "name"), [(99, "Don't know"), (999, "Keine Angabe"), (-1, "Filtro")])
def test_a_code_for_no_answer_is_not_taken_for_a_number(read, code, name):
    with pytest.raises(ValueError, match=f"row 4 among numbers, with the code {code}.*na_values=.*codes="):
        read([0, 50, 98, code], {code: name})


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ({1: "Yes", 2: "No"}, {}),
        (DOSE, {}),
        (DOSE, {"codes": "x"}),
        ({2: "Drug"}, {}),
        ({1: "10", 2: "20"}, {}),
    ],
)
def test_a_level_is_found_by_its_code_and_by_its_label(read, labels, options):
    data = read([1, 2], labels, **options)
    assert [level(data, "x", typed) for typed in ("2", 2, labels[2].upper())] == [data["x"][1]] * 3


def test_yes_names_no_level_of_plain_codes():
    assert level(pd.DataFrame({"x": [1, 2]}), "x", "yes") == "yes"


def test_a_stata_file_may_end_with_a_line_break(tmp_path):
    path = tmp_path / "old.dta"
    pd.DataFrame({"x": [3, 4]}).to_stata(path, version=114)
    path.write_bytes(path.read_bytes() + b"\r\n")
    assert read_table(path, ["x"])["x"].tolist() == [3, 4]
