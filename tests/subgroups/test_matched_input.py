"""Both analyses refuse the same faults in matched data, and name the sets."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from bayes_sens.subgroups import discover, rosenbaum_test

COLUMNS = {"treatment": "z", "outcome": "y", "matched_set": "set"}
SETS = pd.DataFrame(
    {"set": list("aaabbbcc"), "z": [1, 0, 0, 1, 0, 0, 1, 0], "y": np.arange(8.0), "id": range(8), "g": 1}
)
find = partial(discover, **COLUMNS, group="g")
both = pytest.mark.parametrize(
    "analyse", [partial(rosenbaum_test, **COLUMNS), find], ids=["test", "discover"]
)


def edited(row, column, value):
    data = SETS.copy()
    data.loc[row, column] = value
    return data


@both
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (edited(3, "z", 0), "no treated unit: 'b'"),
        (edited(4, "z", 1), "more than one treated unit: 'b'"),
        (SETS.drop(7), "no control: 'c'"),
        (edited(7, "id", 1), "more than once .*'1'.*: 'a', 'c'"),
        (edited(4, "y", np.nan), "'y' is missing in these matched sets: 'b'"),
        (edited(4, "y", np.inf), "'y' is infinite in these matched sets: 'b'"),
        (edited(4, "set", None), "'set' is missing in 1 row.*dropna"),
        (SETS.assign(y="high"), "must hold numbers"),
        (SETS.drop(columns="y"), "No column named 'y'"),
        (SETS[:0], "no rows"),
    ],
)
def test_faulty_sets_are_named(analyse, data, message):
    before = data.copy()
    with pytest.raises(ValueError, match=message):
        analyse(data, unit_id="id")
    pd.testing.assert_frame_equal(data, before)


@both
@pytest.mark.parametrize(
    "option", [{"gamma": 0.9}, {"gamma": np.nan}, {"alternative": "up"}, {"null_effect": np.inf}]
)
def test_bad_options_are_named(analyse, option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must"):
        analyse(SETS, **option)


@both
def test_labels_and_dtypes_do_not_matter(analyse):
    relabelled = SETS.assign(z=SETS.z.map({1: "drug", 0: "none"})).convert_dtypes().set_axis([0] * 8)
    relabelled["set"] = pd.Categorical(relabelled["set"], categories=["a", "unused", "b", "c"])
    assert repr(analyse(relabelled, treated="drug")) == repr(analyse(SETS))


@pytest.mark.parametrize("option", [{"fdr": 0}, {"fdr": 1}, {"fdr": 10}, {"k": 0}, {"method": "best"}])
def test_bad_options_of_discovery_are_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must"):
        find(SETS, **option)


def test_a_set_may_not_span_groups():
    with pytest.raises(ValueError, match="span more than one group of 'g': 'b'"):
        find(edited(5, "g", 2))


def test_discovery_needs_groups_or_covariates():
    with pytest.raises(ValueError, match="Give group="):
        discover(SETS, **COLUMNS)
    with pytest.raises(ValueError, match="'z' is the treatment"):
        discover(SETS, **COLUMNS, covariates=["z"])


@both
def test_a_binary_outcome_cannot_have_a_fractional_null_effect(analyse):
    with pytest.raises(ValueError, match=r"two values.*Leave null_effect at 0"):
        analyse(SETS.assign(y=SETS.y % 2), null_effect=0.05)
