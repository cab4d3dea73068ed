"""Both analyses refuse the same faults in matched data, and name the sets."""

import re
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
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
        (SETS.assign(set=list("aaaaaacc")), "several treated units and several controls: 'a'"),
        (SETS.drop(7), "no control: 'c'"),
        (edited(7, "id", 1), "more than once .*'1'.*: 'a', 'c'"),
        (edited(4, "y", np.nan), "'y' is missing in these matched sets: 'b'"),
        (edited(4, "y", np.inf), "'y' is infinite in these matched sets: 'b'"),
        (edited(4, "set", None), "'set' is missing in 1 row.*missing=\"drop\""),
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
    with pytest.raises(ValueError, match=r"two values.*Leave null_effect= out"):
        analyse(SETS.assign(y=SETS.y % 2), null_effect=0.05)


@both
@pytest.mark.parametrize("levels", [(1, 2), (2, 1), ("alive", "dead"), (5e-79, 1.0)])
def test_a_two_valued_outcome_needs_its_event(analyse, levels):
    plain = SETS.assign(y=[1, 0, 0, 1, 1, 0, 1, 0])
    coded = plain.assign(y=np.array(levels)[plain.y])
    with pytest.raises(ValueError, match="Say which counts as the event with event="):
        analyse(coded)
    assert repr(analyse(coded, event=levels[1])) == repr(analyse(plain)) != repr(analyse(plain, event=0))
    with pytest.raises(ValueError, match="event= is for an outcome with two values"):
        analyse(SETS, event=1)


@both
def test_polars_frames_work(analyse):
    assert repr(analyse(pl.DataFrame(SETS.to_dict("list")))) == repr(analyse(SETS))


@both
@pytest.mark.parametrize(
    ("row", "column", "gone", "words"),
    [
        (0, "y", [0, 1, 2], "left 1 matched set.*other 2 row"),
        (7, "z", [6, 7], "left 1 matched set.*other 1 row"),
        (1, "y", [1], "1 row.* in 'y'.$"),
        (4, "set", [4], "1 row.* in 'set'.$"),
    ],
)
def test_dropping_a_row_drops_the_set_that_it_breaks(analyse, row, column, gone, words):
    data = SETS.assign(**{column: SETS[column].mask(SETS.index == row)})
    found = analyse(data, missing="drop")
    assert re.search(words, found.notes[0])
    assert " ".join(repr(found).split()).replace(found.notes[0] + " ", "") == " ".join(
        repr(analyse(SETS.drop(gone))).split()
    )


@both
def test_dropping_hides_no_set_that_was_faulty_before(analyse):
    with pytest.raises(ValueError, match="no control: 'c'"):
        analyse(edited(1, "y", np.nan).drop(7), missing="drop")
    with pytest.raises(ValueError, match="No matched set is left"):
        analyse(SETS.assign(y=SETS.y.mask(SETS.z == 1)), missing="drop")


def paired_people(rng, controls):
    """The first 200 of 600 people are treated, and get the given controls."""
    people = pd.DataFrame({"id": rng.permutation(600), "x": rng.normal(size=600), "y": rng.normal(size=600)})
    rows = people.iloc[np.r_[:200, controls]].assign(z=np.repeat([1, 0], 200), set=np.tile(range(200), 2))
    return rows.assign(g=1, event=rows.y > 0)


@both
@pytest.mark.parametrize(
    ("shown", "outcome"), [(["id"], "event"), (["x"], "event"), (["index"], "event"), ([], "y")]
)
def test_controls_used_twice_are_noticed(analyse, shown, outcome):
    rng = np.random.default_rng(1)
    data = paired_people(rng, rng.integers(200, 600, 200))
    data = data if shown == ["index"] else data.reset_index(drop=True)
    data = data.filter(["set", "z", "g", outcome, *shown]).assign(row=range(400))
    with pytest.raises(ValueError, match=r"seem to be used more than once.*unit_id="):
        analyse(data, outcome=outcome)
    analyse(data, outcome=outcome, unit_id="row")


@pytest.mark.parametrize("digits", range(6))
def test_values_that_merely_coincide_are_not_taken_for_reuse(digits):
    rng = np.random.default_rng(digits)
    for _ in range(10):
        data = paired_people(rng, np.arange(200, 400)).round(digits).drop(columns="id").reset_index(drop=True)
        for changed in (data, data.assign(y=data.y * data.z), data.assign(y=data.y.clip(lower=-9 * data.z))):
            assert rosenbaum_test(changed, **COLUMNS).n_sets == 200
